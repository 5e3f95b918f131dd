# Links the host code of the CUDA sources, as nvcc compiles it, with runtime.cpp in place of cudart.
# No device code is generated, which is most of a real build's time. test_launches.py runs this.
CSRC := ../../csrc
OUT := ../../build/recording_runtime
FLAGS := -std=c++17 -Xcompiler=-fPIC -MMD -MP -I$(CSRC) -DVAPGN_BACKEND=cuda \
	--expt-relaxed-constexpr -arch=compute_90 -code=compute_90 --fdevice-syntax-only

KERNELS := $(patsubst $(CSRC)/%.cu,$(OUT)/%.o,$(shell find $(CSRC) -name '*.cu'))
OBJECTS := $(KERNELS) $(OUT)/backend.o $(OUT)/runtime.o
VPATH := $(CSRC)

$(OUT)/librecording.so: $(OBJECTS)
	$(CXX) -shared -Wl,-Bsymbolic,-z,defs $^ -o $@

$(OUT)/%.o: %.cu Makefile
	@mkdir -p $(@D)
	$(NVCC) $(FLAGS) -c $< -o $@

$(OUT)/%.o: %.cpp Makefile
	@mkdir -p $(@D)
	$(NVCC) $(FLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d)
