# make demo           takes an MRI volume through two 3D layers, and saves build/demo.png
# make test           runs test-c (under ASan and UBSan), test-python and a short test-fuzz
# make test-fuzz      feeds problems, tuning files and cache entries to libFuzzer, FUZZ_RUNS each
# make test-large     takes every engine past 2^31 and 2^32; it needs up to 20 GB
# make test-soak      checks SOAK_COUNT random problems and configs on DEVICE
# make test-sanitize  runs every GPU engine under compute-sanitizer's memcheck and racecheck
# make test-threads   runs the C tests that use threads under ThreadSanitizer
# make test-arm       builds the CPU's C tests for 64-bit Arm, and runs them under qemu-user
# make test-models    checks other people's networks, and pretrained ones, which it downloads
# make test-install   builds, installs and uses the wheel, the sdist and the CMake package
# make lint           checks all C, CUDA and Python; `make format` repairs what it can
#
# Each installs what it lacks: Python packages in a virtual environment that all checkouts share,
# and system packages with apt-get. With PYTHON=python3, that interpreter and the system are used as
# they are. Faltung itself is only ever installed under $(BUILD).

BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PYTEST_FLAGS ?= -n $(JOBS) --maxschedchunk=1
SANITIZE ?= address,undefined
FUZZ_RUNS ?= 4000
SEED ?= 1
DEVICE ?= $(if $(has_gpu),cuda,cpu)
SOAK_COUNT ?= $(if $(filter cpu,$(DEVICE)),100000,3000)
SANITIZE_COUNT ?= 200

ifdef PYTHON
provide :=
else
VENV := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/faltung/venv
PYTHON := "$(VENV)/bin/python"
provide = scripts/provide-system $(1) && python3 scripts/provide_python.py "$(VENV)" $(2)
endif

package := $(abspath $(BUILD))/python
with_package := PYTHONPATH="$(package)$${PYTHONPATH:+:$$PYTHONPATH}" PATH="$(package)/bin:$$PATH"
# Without a CUDA toolkit, the C tests get the NVRTC that came with PyTorch, if that is installed.
toolkit = $(wildcard $(CUDA_HOME)/lib64/libnvrtc.so.* /usr/local/cuda/lib64/libnvrtc.so.*)
pip_cuda = $$(echo "$(VENV)"/lib/python*/site-packages/nvidia/cu13/lib)
with_nvrtc = $(if $(toolkit),,LD_LIBRARY_PATH="$${LD_LIBRARY_PATH:+$$LD_LIBRARY_PATH:}$(pip_cuda)")
has_gpu = $(shell nvidia-smi -L 2>/dev/null | grep '^GPU')

comma := ,
c_build := $(BUILD)/$(subst $(comma),-,$(or $(SANITIZE),plain))
c_folders := include src python tests examples bench
c_files = $(shell find $(c_folders) -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
python_include = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
dlpack_include = $(shell $(PYTHON) -c 'import tvm_ffi; print(*tvm_ffi.__path__)')/include
xla_include = $(shell $(PYTHON) -c 'import jax.ffi; print(jax.ffi.include_dir())')

# Builds and runs, in the folder $(1), the C tests whose files match the patterns $(2).
test_names = $(basename $(notdir $(wildcard $(1:%=tests/c/*/test_%.c))))
define run_c_tests
cmake --build $(1) --parallel $(JOBS) --target $(call test_names,$(2)) -- --no-print-directory
cd $(1) && ctest --output-on-failure --no-tests=error --parallel $(JOBS) \
    -R "^($$(echo $(call test_names,$(2)) | tr ' ' '|'))$$"
endef

.PHONY: demo test test-c test-python test-threads test-arm test-models run-models test-install
.PHONY: test-fuzz test-large test-soak test-sanitize
.PHONY: lint format package clean configure-c test-tools lint-tools
# The targets share one environment and one package manager. The builds are parallel inside.
.NOTPARALLEL:

demo: package
	@$(call provide,build,demo $(if $(has_gpu),gpu))
	@$(with_package) $(PYTHON) examples/demo.py $(BUILD)/demo.png

test: test-c test-python test-fuzz

test-c: configure-c
	cmake --build $(c_build) --parallel $(JOBS) -- --no-print-directory
	cd $(c_build) && $(with_nvrtc) ctest --output-on-failure --no-tests=error --parallel $(JOBS)

test-threads:
	@$(MAKE) --no-print-directory configure-c SANITIZE=thread
	$(call run_c_tests,$(BUILD)/thread,cpu_* calls context plans prefetch tun* workers)

# qemu-user aborts when a forked child starts a thread, so the pool's own test is left out.
test-arm:
	@$(if $(provide),scripts/provide-system build arm)
	@scripts/provide-arm64-cmocka $(BUILD)/arm/cmocka
	cmake -S . -B $(BUILD)/arm --log-level=WARNING -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake \
	    -DCMAKE_PREFIX_PATH="$(abspath $(BUILD))/arm/cmocka/usr" -DCMAKE_BUILD_TYPE=Release \
	    -DFALTUNG_TESTS=ON -DFALTUNG_WERROR=ON
	$(call run_c_tests,$(BUILD)/arm,cpu_direct cpu_elements cpu_engines cpu_norm)

test-python: test-tools package
	$(with_package) $(PYTHON) -m pytest $(PYTEST_FLAGS)

# An input must be dealt with in 10 s and 1 GB. One that is not is saved in $(BUILD)/fuzz.
test-fuzz:
	@$(if $(provide),scripts/provide-system build fuzz)
	cmake -S . -B $(BUILD)/fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang \
	    -DFALTUNG_FUZZERS=ON -DFALTUNG_SANITIZE=address,undefined
	cmake --build $(BUILD)/fuzz --parallel $(JOBS) -- --no-print-directory
	cd $(BUILD)/fuzz && printf '%s\n' problem tuning store | xargs -I NAME -P $(JOBS) sh -c '\
	    FALTUNG_CACHE_DIR=cache/NAME tests/fuzz/fuzz_NAME -seed=$(SEED) -runs=$(FUZZ_RUNS) \
	        -timeout=10 -rss_limit_mb=1024 -max_len=512 -len_control=0 -verbosity=0 \
	        -print_funcs=0 -dict="$(CURDIR)/tests/fuzz/words.dict" \
	        > NAME.log 2>&1 || { cat NAME.log; exit 1; }'

test-large: test-tools package
	$(with_package) $(PYTHON) -m pytest -m separate tests/large

test-soak: test-tools package
	$(with_package) $(PYTHON) -m tests.conformance.soak $(DEVICE) $(SOAK_COUNT) --seed $(SEED)

# Only our own kernels are watched. The padding keeps an overrun out of the next allocation.
# Under racecheck, those of cuBLAS and cuDNN fault on Hopper unless they are watched too.
sanitize = $(with_package) compute-sanitizer --error-exitcode 1 --kernel-name kns=fal_ $(1) \
    $(PYTHON) -m tests.conformance.sanitize $(SANITIZE_COUNT) --seed $(SEED)
test-sanitize: test-tools package
	$(call sanitize,--tool memcheck --padding 256)
	$(call sanitize,--tool racecheck) --without gemm cudnn

# In an environment of its own, since torchvision asks for one version of PyTorch.
test-models:
	@$(MAKE) --no-print-directory run-models VENV="$(VENV)-models"

run-models: package
	@$(call provide,build,models)
	$(with_package) $(PYTHON) -m pytest -m separate tests/pytorch/test_real_*.py tests/pytorch/test_rewrites.py

test-install:
	@$(call provide,build install,install)
	$(PYTHON) -m pytest -m separate tests/install

lint: lint-tools configure-c
	@clang-format --dry-run --Werror $(c_files)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy python/faltung
	find src tests examples bench -name '*.c' | xargs -n 4 -P $(JOBS) clang-tidy --quiet -p $(c_build)
	find python -name '*.c' | xargs -I {} -P $(JOBS) clang-tidy --quiet {} -- \
	    -std=gnu11 -Wall -Wextra -Iinclude -Isrc -isystem "$(python_include)" -isystem "$(xla_include)" \
	    -isystem "$(dlpack_include)"

format: lint-tools
	@clang-format -i $(c_files)
	$(PYTHON) -m ruff check --fix-only
	$(PYTHON) -m ruff format

package:
	@$(call provide,build)
	@echo "Building the Python package in $(BUILD)/python"
	@$(PYTHON) -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
	    --no-index --no-deps --no-build-isolation --upgrade --target "$(package)" \
	    --config-settings=build-dir=$(BUILD)/wheel .

clean:
	rm -rf $(BUILD)

configure-c:
	@$(if $(provide),scripts/provide-system build test)
	cmake -S . -B $(c_build) --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
	    -DFALTUNG_TESTS=ON -DFALTUNG_WERROR=ON -DFALTUNG_SANITIZE=$(SANITIZE)

test-tools:
	@$(call provide,build,demo test)

lint-tools:
	@$(call provide,build lint,lint)
