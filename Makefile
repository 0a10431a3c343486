PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest -q --numprocesses=2 --dist=loadfile --no-loadscope-reorder
SHIPPED := saved_models/tatoeba-en-de

.PHONY: install install-peers demo test test-quick test-release test-published test-server-version bench bench-gpu bench-accelerators lint constraints

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

# PyTorch, JAX, transformers and CTranslate2, for the benchmarks and the tests of `import`.
install-peers: .venv-peers/installed

.venv-%/installed: benchmarks/peers/requirements-%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --requirement $<
	touch $@

demo: install
	$(BIN)/python tools/train.py --flagfile=demo.flags
	@echo; echo "The model just trained, on sentences like those of its synthetic corpus:"
	@$(call show,runs/demo,"The old woman sees a small dog." "I know that the child sleeps.")
	@echo; echo "The shipped model, trained on real text:"
	@$(call show,$(SHIPPED),"Where is the nearest station?" "I missed the train. Can you pick me up?")

# Prints sentences, and then what a model makes of them.
show = printf '  %s\n' $(2); printf '%s\n' $(2) | $(BIN)/python tools/translate.py --model=$(1)

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) -m "not slow and not release and not published"

# What is slow and rarely breaks, such as the notebooks, the wheel and eight replicas.
test-release: install
	$(PYTEST) -m release

# Downloads three T5 checkpoints (1.4 GB), and holds them to transformers on newstest2014.
test-published: install install-peers
	$(BIN)/pytest -q -rsP -m published

# Loads an export under TF Serving's release of TensorFlow, in an environment of its own.
test-server-version: install
	$(BIN)/python tests/formats/check_server_version.py $(SHIPPED) --venv=.venv-server

# TATOEBA is a directory with train.tsv, dev.tsv and test.tsv; NEWS is any corpus of longer sentences;
# NEWSTEST is SOURCE,TARGET of newstest2014; AGAINST is a revision whose SavedModel is timed too.
AGAINST ?= b0fcf58
bench: install install-peers .venv-opennmt/installed
	$(BIN)/python benchmarks/training_speed.py $(NEWS:%=--base_data=%)
	$(BIN)/python benchmarks/decoding_speed.py $(AGAINST:%=--against=%) $(NEWS:%=--base_data=%) $(NEWSTEST:%=--newstest=%) $(TATOEBA:%=--tatoeba=%)
	$(if $(TATOEBA),$(BIN)/python benchmarks/tflite.py --model=$(SHIPPED) --data=$(TATOEBA)/test.tsv --calibration=$(TATOEBA)/dev.tsv --exports=runs/tflite)

# Checks and times the product on one GPU, and prints a table for docs/performance.md.
bench-gpu: install install-peers .venv-jax/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[gpu]'
	$(BIN)/python benchmarks/gpu.py

# Compiles the steps of base.flags and big.flags for devices that need not be here.
bench-accelerators: install .venv-jax/installed
	.venv-jax/bin/pip install --quiet 'jax[tpu]' 2> /dev/null || echo "libtpu does not install here."
	$(BIN)/python benchmarks/accelerators/export.py runs/accelerators/base --flagfile=base.flags
	$(BIN)/python benchmarks/accelerators/export.py runs/accelerators/big --flagfile=big.flags
	.venv-jax/bin/python benchmarks/accelerators/estimate.py runs/accelerators/base runs/accelerators/big

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rebuilds .venv with the newest versions that setup.cfg allows, and pins them.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --upgrade --editable '.[test]'
	(echo "# Written by 'make constraints'."; $(BIN)/pip freeze --all --exclude-editable --exclude pip) > constraints.txt
	touch $(INSTALLED)
