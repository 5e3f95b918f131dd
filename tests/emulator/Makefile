# Builds the CUDA sources for the host, into OUT/libemulator.so. library.py runs this.
CSRC := ../../csrc
FLAGS := -std=c++17 -g1 -fPIC -ffp-contract=off -fno-strict-aliasing -fno-threadsafe-statics -U_FORTIFY_SOURCE -MMD -MP \
	-I. -I$(CSRC) -DVAPGN_BACKEND=cuda -DVAPGN_ARCH=$(ARCH) $(if $(CHECKS),-DEMULATOR_CHECKS)
KERNEL_FLAGS := -O1 -fno-builtin-fmaf $(if $(CHECKS),-fsanitize=thread)

KERNELS := $(patsubst $(CSRC)/%.cu,$(OUT)/%.o,$(shell find $(CSRC) -name '*.cu')) $(OUT)/faults.o
OBJECTS := $(KERNELS) $(addprefix $(OUT)/,backend.o entry.o scheduler.o checker.o)
VPATH := $(CSRC)

$(OUT)/libemulator.so: $(OBJECTS)
	$(CXX) -shared -Wl,-Bsymbolic,-z,defs,--wrap=fmaf $^ -ldl -o $@

$(OUT)/%.o: %.cu Makefile
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(KERNEL_FLAGS) -x c++ -c $< -o $@

$(OUT)/%.o: %.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -O2 -c $< -o $@

-include $(OBJECTS:.o=.d)
