PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow lint bench bench-training bench-accelerator peers

demo: $(VENV)/.installed
	$(BIN)/bsn demo

# Most of these tests' time goes into compiling. The slow ones use the compiler as users do.
test: $(VENV)/.installed-dev
	BSN_QUICK_COMPILER=1 $(PYTEST) -m 'not slow'

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

bench: peers
	$(BIN)/python -m benchmarks.speed $(FLAGS)

bench-training: $(VENV)/.installed-lightning
	$(BIN)/python -m benchmarks.speed --part=training_beside_peer $(FLAGS)

# It uses PyTorch where that is installed, as by `make peers`.
bench-accelerator: $(VENV)/.installed
	$(BIN)/python -m benchmarks.accelerator $(FLAGS)

# What the benchmarks compare with. The tests of PyTorch files are skipped without it.
peers: $(VENV)/.installed-peers

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[video]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev,video]'
	touch $@

# Only a few plain files of the last two are used, so most of what they require is left out.
$(VENV)/.installed-peers: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet torch==2.13.0 transformers addict termcolor yapf
	$(BIN)/pip install --quiet --no-deps mmaction2==1.2.0 mmengine==0.10.7
	touch $@

# For tables of features, lightning-action needs only these of its dependencies.
$(VENV)/.installed-lightning: $(VENV)/.installed-peers
	$(BIN)/pip install --quiet lightning pandas scikit-learn tensorboard
	$(BIN)/pip install --quiet --no-deps lightning-action==1.1.0
	touch $@
