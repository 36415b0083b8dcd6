# The everyday commands. CMake does the building, and tools/setup.sh installs whatever is missing.
PREFIX ?= /usr/local
SMALL_MODEL := hf:HuggingFaceTB/SmolLM2-135M-Instruct
MODEL ?= $(SMALL_MODEL)
# So small a model wanders at the default temperature.
RUN_FLAGS ?= $(if $(filter $(SMALL_MODEL),$(MODEL)),--temp 0.2 -n 512)

# $(call configure,GPU targets unless RUDDLE_GPU names them,whether to build tests)
configure = cmake --preset release --log-level=NOTICE "-DRUDDLE_GPU=$(or $(RUDDLE_GPU),$(1))" -DRUDDLE_TESTS=$(2)

.PHONY: all run windows dist test test-slow lint install install-links clean
.NOTPARALLEL:

all:
	@tools/setup.sh build test
	$(call configure,all,ON)
	cmake --build --preset release

# The shell reads MODEL from the environment, so a path may hold any character.
run: export MODEL := $(MODEL)
run:
	@tools/setup.sh build
	$(call configure,auto,OFF)
	cmake --build --preset release --target ruddle
	@echo "> What is the capital of France?"
	@if [ -t 0 ]; then chat=--interactive; fi; \
	home="$${XDG_CACHE_HOME:-$$HOME/.cache}/ruddle"; \
	if [ -z "$$RUDDLE_HOME" ] && ! { mkdir -p "$$home" 2>/dev/null && [ -w "$$home" ]; }; then \
	  echo "$$home can't be written, so models are kept in build/home" >&2; export RUDDLE_HOME="$$PWD/build/home"; \
	fi; \
	exec build/ruddle run -m "$$MODEL" -p "What is the capital of France?" $$chat $(RUN_FLAGS)

# It takes the kernels of the native build. WINDOWS_OPTIMIZATION=-O0 builds sooner, for tests.
windows: all
	@tools/setup.sh windows
	tools/windows-sources.sh build-windows/sources
	cmake --preset windows --log-level=NOTICE -DCMAKE_CXX_FLAGS_RELEASE=$(or $(WINDOWS_OPTIMIZATION),-O2)
	cmake --build --preset windows

dist: windows
	@tools/setup.sh python
	@tools/setup-python.sh test
	packaging/dist.sh

# The tests for Windows and of the packages run once `make windows` has.
test: all
	if [ -e build-windows/ruddle.exe ]; then cmake --build --preset windows; fi
	@tools/setup.sh python
	@tools/setup-python.sh test
	ctest --preset release --parallel "$$(nproc)"
	.venv/bin/python -m pytest --numprocesses "$$(nproc)" --maxprocesses 4 --dist worksteal

test-slow: all
	@tools/setup.sh python
	@tools/setup-python.sh test
	.venv/bin/python -m pytest -m slow

lint: all
	@tools/setup.sh python lint
	@tools/setup-python.sh lint
	tools/lint.sh

install:
	@tools/setup.sh build
	$(call configure,all,OFF)
	cmake --build --preset release --target ruddle libruddle
	@bin="$(DESTDIR)$(PREFIX)/bin"; mkdir -p "$$bin" 2>/dev/null; [ -w "$$bin" ] || sudo=sudo; \
	$$sudo env DESTDIR="$(DESTDIR)" cmake --install build --prefix "$(PREFIX)"

# Apart from `install`, as the links hide a llama.cpp that comes later on the PATH.
install-links: install
	@bin="$(DESTDIR)$(PREFIX)/bin"; [ -w "$$bin" ] || sudo=sudo; $$sudo tools/install-links.sh "$$bin"

clean:
	rm -rf build build-windows build-sanitize build-sanitize-thread build-fuzz
