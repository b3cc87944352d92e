#!/bin/bash
# Everything that needs a GPU, with no network: the build, the kernel tests, training on the sample, compute-sanitizer
# and the benchmark, which gets this script's arguments. Logs go to $OUT, or else to a new temporary folder.
set -u
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python}
out=${OUT:-$(mktemp -d)}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"
export HF_HUB_OFFLINE=1 OMP_NUM_THREADS=2 TORCHINDUCTOR_COMPILE_THREADS=4 PYTHONUNBUFFERED=1
export TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | head -1)}

# stage NAME DEADLINE COMMAND...: the deadline is in seconds from the start of this script.
stage() {
  local name=$1 left=$(($2 - SECONDS)) start=$SECONDS verdict=ok
  shift 2
  timeout -k 3 $((left > 1 ? left : 1)) "$@" >"$scratch/$name.log" 2>&1
  case $? in 0) ;; 124 | 137) verdict=TIMEOUT ;; *) verdict=FAILED ;; esac
  printf '%-20s %-8s %4d s  %s\n' "$name" $verdict $((SECONDS - start)) \
    "$(grep . "$scratch/$name.log" | tail -1 | cut -c-90)" >>"$scratch/table"
}

# With -lineinfo, compute-sanitizer names the line of a fault. ninja cannot see that flag, hence a folder for it.
stage build 240 env NVCC_APPEND_FLAGS="${NVCC_APPEND_FLAGS:-} -lineinfo" "$python" setup.py build_ext -t build/gpu_check

# Nothing here is timed, so it all runs at once.
deadline=400
for tests in aggregate edge_conv gate native relational lstm attention; do
  stage "test-$tests" $deadline "$python" -m pytest "tests/test_$tests.py" -q --tb=short -p no:cacheprovider \
    -k "cuda or not (cpp or emulator or baseline or avx)" &
done
train() { # NAME FLAGS...
  local name=$1
  shift
  stage "train-$name" $deadline bash -c '"$0" train.py --data sample --device cuda --out "$1" "${@:2}" &&
    "$0" eval.py "$1" --device cuda' "$python" "$scratch/$name" "$@"
}
train dhg --model dhg &
train gcgcn --model gcgcn &
train context --model dhg --set context_head=true &
{
  stage tiny-bert $deadline "$python" benchmarks/tiny_bert.py "$scratch/bert"
  train transformer --model dhg --encoder "$scratch/bert" --precision bfloat16 --epochs 2
} &
for tool in memcheck racecheck synccheck initcheck; do
  # Without torch's caching allocator each tensor is an allocation of its own, whose ends the tool can see.
  stage $tool $deadline env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 \
    --print-limit 10 "$python" -m benchmarks.sanitize cuda &
done
wait

stage benchmark 1000 "$python" benchmarks/run.py --device cuda "$@"

cp "$scratch/benchmark.log" "$out"
tail -n +1 "$scratch"/*.log >"$out/stages.log"
awk '$2 != "ok" { print $1 }' "$scratch/table" | while read -r name; do
  echo "--- $name"
  tail -12 "$scratch/$name.log" | cut -c-160
done
grep -E '^(\||\*\*)|threads, torch' "$out/benchmark.log"
echo
sort "$scratch/table" | tee "$out/table.txt"
echo "$SECONDS s in all; the logs are in $out"
awk '$2 != "ok" { exit 1 }' "$scratch/table"
