# The front door. CMake does the building, and scripts/ whatever takes more than a line.

BUILD ?= build
# WERROR=ON makes warnings errors; the build folder remembers it.
# PYTEST_ARGS goes to pytest, as in: make test PYTEST_ARGS='-k resume'
MARKS = not slow

export WEFT_BUILD = $(abspath $(BUILD))
export CMAKE_GENERATOR ?= Ninja

CONFIGURE = cmake --log-level=WARNING $(if $(WERROR),-DWEFT_WERROR=$(WERROR))
# Tests run side by side, where a thread that spins would only slow the others.
TEST_JOBS ?= $(shell n=$$(nproc); echo $$((n < 4 ? n : 4)))
CTEST = OMP_WAIT_POLICY=passive ctest -j $(TEST_JOBS) --output-on-failure --no-tests=error
PYTEST = -m pytest -q -m '$(MARKS)' $(PYTEST_ARGS)
SIDE_BY_SIDE = -n $(TEST_JOBS) --dist loadfile

.PHONY: all demo test test-reference test-sanitize test-mpich test-neon test-full lint format
.PHONY: configure-tests configure-neon gpu-check bundle clean help bench bench-diloco bench-engine
.PHONY: bench-finetune bench-generate bench-mesh bench-optimizers bench-sync bench-tokenize
.PHONY: bench-precision
.PHONY: test-soak fuzz install test-install test-debian promises
.NOTPARALLEL:

all: ## build build/bin/weft and build/lib/libweft.so
	@scripts/packages.sh build
	@scripts/duckdb.sh
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) --target weft_command

demo: all ## train for about a minute on this checkout's text, and print a sample
	@scripts/demo.sh

install: all ## install what docs/install.md lists in /usr/local, or in PREFIX
	cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

configure-tests:
	@scripts/packages.sh build test
	@scripts/duckdb.sh
	$(CONFIGURE) -B $(BUILD) -DWEFT_TESTS=ON

configure-neon:
	@scripts/packages.sh build neon
	cmocka=$$(scripts/cmocka-aarch64.sh) && $(CONFIGURE) -S cmake/neon -B $(BUILD)/neon \
	    -DCMAKE_TOOLCHAIN_FILE="$(CURDIR)/cmake/neon/aarch64.cmake" -DCMOCKA_PREFIX="$$cmocka"

test: configure-tests ## the C unit tests, then whole runs through the command and Python
	@scripts/packages.sh pytest slurm bundle
	cmake --build $(BUILD)
	$(CTEST) --test-dir $(BUILD)
	python=$$(scripts/python.sh pytest numpy xdist) && scripts/pytest.sh "$$python" '$(MARKS)' \
	    $(TEST_JOBS) $(PYTEST_ARGS) tests --ignore=tests/reference --ignore=tests/install

test-reference: all ## compare with PyTorch and transformers, which it installs apart
	@scripts/packages.sh browser
	tools=$$(scripts/environment.sh reference) && "$$tools/bin/python" $(PYTEST) $(SIDE_BY_SIDE) tests/reference
	@# pytest exits 5 when PYTEST_ARGS leaves nothing for transformers 4.
	tools=$$(scripts/environment.sh reference) && WEFT_TRANSFORMERS=4 \
	    "$$tools/bin/python" $(PYTEST) $(SIDE_BY_SIDE) tests/reference $(if $(PYTEST_ARGS),|| [ $$? = 5 ])

test-sanitize: ## the C tests under ASan and UBSan, and the engine's under ThreadSanitizer
	@scripts/packages.sh build test
	$(CONFIGURE) -B $(BUILD)/asan -DWEFT_TESTS=ON -DWEFT_SANITIZE=address,undefined
	cmake --build $(BUILD)/asan
	$(CTEST) --test-dir $(BUILD)/asan
	@scripts/packages.sh pytest
	python=$$(scripts/python.sh pytest numpy xdist) && WEFT_BUILD="$$WEFT_BUILD/asan" \
	    "$$python" $(PYTEST) tests/spmd/test_ranks.py \
	    tests/cuda/test_gpu_runs.py::test_three_steps_give_the_cpus_losses
	$(CONFIGURE) -B $(BUILD)/tsan -DWEFT_TESTS=ON -DWEFT_SANITIZE=thread -DWEFT_CUDA=OFF
	cmake --build $(BUILD)/tsan --target tests_engine
	@# ThreadSanitizer cannot see OpenMP's barriers, so a test that asks for threads gets one too.
	OMP_NUM_THREADS=1 OMP_THREAD_LIMIT=1 $(CTEST) --test-dir $(BUILD)/tsan -R '^engine_'

test-mpich: ## the tests on several ranks again, built against MPICH
	@scripts/packages.sh build test pytest mpich slurm
	$(CONFIGURE) -B $(BUILD)/mpich -DWEFT_TESTS=ON -DWEFT_CUDA=OFF -DMPI_C_COMPILER=mpicc.mpich \
	    -DMPIEXEC_EXECUTABLE="$$(command -v mpiexec.mpich)"
	cmake --build $(BUILD)/mpich --target weft_command tests_spmd
	python=$$(scripts/python.sh pytest numpy xdist) && WEFT_BUILD="$$WEFT_BUILD/mpich" \
	    "$$python" $(PYTEST) tests/spmd tests/cli/test_mesh_*.py \
	    tests/cli/test_slurm.py::test_a_requeued_job_gets_the_uninterrupted_weights \
	    tests/cli/test_slurm.py::test_tasks_that_mpi_does_not_join_do_not_train_apart

test-neon: configure-neon ## cross-compile the kernel tests for aarch64 and run them in qemu
	cmake --build $(BUILD)/neon
	$(CTEST) --test-dir $(BUILD)/neon
	@log=$(BUILD)/neon/Testing/Temporary/LastTest.log; \
	! grep 'SKIPPED \] .* on neon$$' $$log && grep 'OK \] .* on neon$$' $$log || \
	    { echo 'weft: the NEON kernels did not all run' >&2; exit 1; }

test-install: ## fresh builds: a wheel, pip from git, and clang with no optional part
	@scripts/packages.sh build pytest venv install
	python=$$(scripts/python.sh pytest numpy) && "$$python" -m pytest -q $(PYTEST_ARGS) tests/install

DEBIAN_TARGETS ?= demo test
test-debian: ## as root: the README's two commands in a minimal Debian, made with debootstrap
	@scripts/bare-debian.sh $(DEBIAN_TARGETS)

test-soak: configure-tests ## every injected fault, hundreds of kills and a run of 20,000 steps
	cmake --build $(BUILD) --target tests_faults
	WEFT_SOAK=1 $(CTEST) --test-dir $(BUILD) --verbose -R '^faults_'

fuzz: ## fuzz each parser for FUZZ_SECONDS (120) of CPU time; FUZZ_TARGETS names only some
	@scripts/packages.sh build test fuzz
	$(CONFIGURE) -B $(BUILD)/fuzz -DCMAKE_C_COMPILER=clang -DWEFT_TESTS=ON -DWEFT_FUZZ=ON \
	    -DWEFT_SANITIZE=address,undefined -DWEFT_CUDA=OFF -DWEFT_WERROR=OFF
	cmake --build $(BUILD)/fuzz --target fuzzer
	@scripts/fuzz.sh $(FUZZ_TARGETS)

test-full: MARKS = slow or not slow
test-full: export TIDY_NODES = 225000
test-full: test test-reference test-sanitize test-mpich test-neon test-install lint ## what CI runs, test-install and the slow tests

lint: configure-tests configure-neon ## formatting, clang-tidy, ruff, mypy and the layering rules
	@scripts/packages.sh format lint
	cmake --build $(BUILD) --target weft
	@scripts/lint.sh

promises: all ## record what this release promises, in tests/promises; REPLACE=1 records it again
	@scripts/packages.sh pytest
	python=$$(scripts/python.sh pytest numpy) && WEFT_LIBRARY="$$WEFT_BUILD/lib/libweft.so" \
	    PYTHONPATH=python:tests "$$python" tests/promises/record.py $(if $(REPLACE),--replace)

format: ## rewrite the C and the Python in the project's style
	@scripts/packages.sh format
	@scripts/lint.sh --fix

gpu-check: configure-tests ## on a GPU: every op and whole runs against the CPU, and speed against PyTorch
	cmake --build $(BUILD) --target weft_command tests_cuda
	@scripts/gpu-check.sh

bundle: configure-tests ## pack Weft and those checks, for a GPU host that can install nothing
	@scripts/packages.sh bundle
	cmake --build $(BUILD) --target weft_command tests_cuda
	@scripts/bundle.sh

bench: all ## time Weft and PyTorch in turns; BENCH_ARGS=--help lists the options
	@scripts/packages.sh bench
	cmake --build $(BUILD) --target bench_kernels
	@scripts/bench.sh compare $(BENCH_ARGS)

bench-precision: all ## int8's and bf16's validation loss against fp32's; BENCH_ARGS='--data FILE'
	@scripts/packages.sh pytest
	python=$$(scripts/python.sh numpy) && \
	    "$$python" bench/precision.py --weft "$$WEFT_BUILD/bin/weft" $(BENCH_ARGS)

bench-mesh: all ## two ranks against one and against PyTorch's DDP and FSDP2; memory under fsdp
	@scripts/packages.sh bench
	@scripts/bench.sh mesh $(BENCH_ARGS)

bench-diloco: all ## DiLoCo's traffic and validation loss against data parallelism's; needs Open MPI
	@scripts/packages.sh pytest
	python=$$(scripts/python.sh numpy) && \
	    "$$python" bench/diloco.py --weft "$$WEFT_BUILD/bin/weft" $(BENCH_ARGS)

bench-finetune: all ## a fine-tune against transformers' Trainer; BENCH_ARGS='--data FILE'
	@scripts/packages.sh bench
	@scripts/bench.sh finetune $(BENCH_ARGS)

bench-generate: all ## sampling 8 prompts x 8 completions on smol, against transformers' generate
	@scripts/packages.sh bench
	@scripts/bench.sh generate $(BENCH_ARGS)

bench-optimizers: all ## validation loss against steps and seconds for each optimizer, at its best rate
	tools=$$(scripts/environment.sh reference) && "$$tools/bin/python" bench/optimizers.py \
	    --weft "$$WEFT_BUILD/bin/weft" $(BENCH_ARGS)

bench-engine: all ## how much waiting the engine's queue hides, and how long a save pauses
	@scripts/packages.sh pytest
	python=$$(scripts/python.sh numpy) && WEFT_LIBRARY="$$WEFT_BUILD/lib/libweft.so" \
	    PYTHONPATH=python "$$python" bench/engine.py $(BENCH_ARGS)

bench-sync: all ## weight sync: the trainer's pause, a hand-over against transformers', a delta's size
	tools=$$(scripts/environment.sh reference) && WEFT_LIBRARY="$$WEFT_BUILD/lib/libweft.so" \
	    PYTHONPATH=python "$$tools/bin/python" bench/sync.py --weft "$$WEFT_BUILD/bin/weft" $(BENCH_ARGS)

bench-tokenize: all ## time Weft's tokenizing and the tokenizers library's in turns
	tools=$$(scripts/environment.sh reference) && "$$tools/bin/python" bench/tokenizing.py \
	    --weft "$$WEFT_BUILD/bin/weft" $(BENCH_ARGS)

clean: ## remove the build folder
	rm -rf $(BUILD)

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile
