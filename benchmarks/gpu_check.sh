#!/usr/bin/env bash
# Everything that needs a real GPU, within 9 minutes, on a machine that may be offline.
#
#   benchmarks/gpu_check.sh [--rehearse] [STAGE...]
#
# The default stages are: build test sanitize search voxels chamfer knn sampling call_cost train other_ops
# point_mesh emd.
# test and sanitize run concurrently; every other stage has the GPU to itself. A stage that fails or
# times out keeps its results so far, and only a failed build stops the later stages.
#
#   $RESULTS        the directory for logs and results (default: benchmarks/results)
#   $DATA           a directory with meshes.tar.xz and clouds/, which needs trimesh
#   $VAPGN_COMMIT   the commit to record, where there is no .git
#   --rehearse      runs the same commands on the CPU at small sizes, and keeps nothing
#
# It needs nvcc, ninja, torch, setuptools, pybind11, pytest, hypothesis, threadpoolctl and SciPy,
# and the train stage needs timm. It uses pytest-xdist and each peer where they are installed.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1

total_timeout=530
declare -A timeouts=(
  [build]=150 [test]=180 [sanitize]=180
  [search]=70 [voxels]=50 [chamfer]=110 [knn]=60 [sampling]=20 [call_cost]=30 [train]=80 [other_ops]=50
  [point_mesh]=20 [emd]=20
)

results=${RESULTS:-benchmarks/results}
options=(--device cuda)
test_selection=(-m gpu)
# The peers that are left out compile for tens of seconds, or search one cloud at a time.
peers=(--peers chamfer_3D kaolin pytorch3d chamferdist pykeops torchbvh torch.cdist torch
  pointnet2_ops torch_fps)
data=(${DATA:+--data "$DATA"})
rehearse=
if [[ ${1:-} == --rehearse ]]; then
  shift
  rehearse=1 results=$(mktemp -d) options=(--device cpu --quick)
  test_selection=(-k "emulated-fast and empty")
  trap 'rm -r "$results"' EXIT
fi
options+=(--out "$results")
mkdir -p "$results"
summary=$results/gpu-summary.log
touch "$summary"
previous_line_count=$(wc -l <"$summary")

stage_build() {
  if [[ $rehearse ]]; then
    python setup.py --quiet build_ext --help >/dev/null
  else
    TORCH_CUDA_ARCH_LIST=$(python -c 'import torch; print("%d.%d" % torch.cuda.get_device_capability())') \
      python setup.py --quiet build_ext --inplace
  fi
  python -m vapgn_ops
}

stage_test() {
  local workers=()
  if python -c 'import xdist' 2>/dev/null; then workers=(-n $((($(nproc) + 1) / 2))); fi
  OMP_NUM_THREADS=2 python -m pytest -q --tb=short tests/ops "${test_selection[@]}" "${workers[@]}"
}

stage_sanitize() {
  local workload=(python -m benchmarks.cuda.every_kernel "${options[@]}")
  [[ -z $rehearse ]] || exec "${workload[@]}"
  # Without torch's caching allocator each tensor is its own allocation, so an overrun is detected.
  export PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=2
  local process_ids=() status=0
  for tool in memcheck racecheck initcheck synccheck; do
    (compute-sanitizer --tool "$tool" --error-exitcode 1 "${workload[@]}" 2>&1 | sed -u "s/^/$tool: /") &
    process_ids+=($!)
  done
  for process_id in "${process_ids[@]}"; do wait "$process_id" || status=1; done
  return $status
}

run_benchmarks() {
  local status=0
  for name; do
    python -m "benchmarks.$name" "${options[@]}" "${data[@]}" "${peers[@]}" || status=1
  done
  return $status
}

stage_search() { run_benchmarks search_algorithms; }
stage_voxels() { run_benchmarks voxel_bce voxel_iou; }
stage_chamfer() { run_benchmarks chamfer; }
stage_knn() { run_benchmarks knn; }
stage_sampling() { run_benchmarks farthest_points ball_query; }
stage_emd() { run_benchmarks emd; }
stage_call_cost() { run_benchmarks call_cost; }
stage_other_ops() { run_benchmarks point_index pairwise_chamfer compat; }
stage_point_mesh() { python -m benchmarks.point_mesh "${options[@]}"; }
stage_train() { python -m benchmarks.model.train_step "${options[@]}"; }

# Runs a stage under its timeout, and appends its outcome to the summary.
run_stage() {
  local stage=$1 log=$results/gpu-$1.log start=$SECONDS status=0 outcome=ok
  local limit=$((total_timeout - start < timeouts[$stage] ? total_timeout - start : timeouts[$stage]))
  local script
  script="$(declare -p rehearse options test_selection peers data; declare -f run_benchmarks "stage_$stage"); stage_$stage"
  if [[ $rehearse ]]; then limit=$total_timeout; fi # a shared CPU can be much slower
  if ((limit > 0)); then
    timeout --kill-after 3 "$limit" bash -euo pipefail -c "$script" >"$log" 2>&1 </dev/null || status=$?
    case $status in
      0) ;;
      124 | 137) outcome="FAILED: timeout" ;;
      *) outcome="FAILED: exit status $status" ;;
    esac
    echo "== $stage: the end of $log"
    tail -n $((status ? 30 : 4)) "$log" | cut -c -200
  else
    outcome="FAILED: no time left"
  fi
  echo "$stage, $((SECONDS - start)) s: $outcome" >>"$summary"
  [[ $outcome == ok ]]
}

stages=("$@")
[[ $# -gt 0 ]] || stages=(build test sanitize search voxels chamfer knn sampling call_cost train other_ops point_mesh emd)
for stage in "${stages[@]}"; do
  [[ ${timeouts[$stage]:-} ]] || { echo "$stage is not one of: ${!timeouts[*]}" >&2; exit 2; }
done
for stage in "${stages[@]}"; do
  if [[ $stage == test || $stage == sanitize ]]; then
    run_stage "$stage" &
  else
    wait
    run_stage "$stage" || [[ $stage != build ]] || break
  fi
done
wait
outcomes=$(tail -n +$((previous_line_count + 1)) "$summary")
printf '== summary\n%s\n' "$outcomes"
[[ $outcomes != *FAILED* ]]
