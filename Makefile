# Each target does its own set-up in .venv. All that it needs is Python 3.11 or later.

IS_RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for python in python3 python3.11 python3.12 python3.13 python3.14 python; do \
	$$python -c '$(IS_RECENT)' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Where the real models are kept, and the ones that `make bench` times.
MODELS ?= build/models
BENCH ?= minilm resnet50 distilgpt2 bert
VARIANTS := $(foreach name,minilm resnet50 distilgpt2 bert,$(name) $(name)-dynamic $(name)-raw $(name)-legacy)
VARIANTS += minilm-int8
OPEN := bert-open distilgpt2-open resnet50-open

# The models that optimum exports, each to a folder.
DECODERS := smollm2 whisper-tiny t5-small
EXPORT_smollm2 := --model HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past
EXPORT_whisper-tiny := --model openai/whisper-tiny --task automatic-speech-recognition-with-past
EXPORT_t5-small := --model google-t5/t5-small --task text2text-generation-with-past

# onnxruntime's clients get an environment of their own, as optimum needs an older transformers.
CLIENTS ?= build/clients

# So do the peers of generation, which hold OpenVINO and transformers to older versions.
PEERS ?= build/peers

.PHONY: demo test suites lint test-models test-mlir conformance fuzz bench bench-budget sweep docs clean
.PHONY: test-arm test-x86
.PHONY: open-models test-clients bench-sentences bench-sizes bench-decoders bench-lengths
.PHONY: bench-quantize bench-quantized-memory bench-quantize-large bench-int8
.PHONY: bench-generate bench-streamed bench-lora

demo: .venv/.runtime
	$(BIN)/python examples/digits/demo.py

# The type checker uses one core, so the tests run beside it.
test: .venv/.development
	$(MAKE) --no-print-directory --jobs 2 lint suites

# The tests start hundreds of processes, which should not each compile the source.
suites: export PYTHONDONTWRITEBYTECODE :=
suites: .venv/.development
	$(BIN)/lit --succinct --verbose test/lit
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/basedpyright
	$(BIN)/lint-imports

test-models: .venv/.development .venv/.export open-models $(VARIANTS:%=$(MODELS)/%.inputs.npz) $(MODELS)/kokoro.onnx $(MODELS)/families
	ABELE_MODELS="$(MODELS)" $(BIN)/pytest -m models

test-clients: $(CLIENTS)/.ready $(MODELS)/t5-small
	$(CLIENTS)/bin/python benchmarks/clients/run.py "$(MODELS)" $(CLIENT_FLAGS)

# These set up their emulator and its packages in build/machines.
test-arm: .venv/.development
	$(BIN)/python test/machines/run.py neoverse-n1 cortex-a53 $(FLAGS)

test-x86: .venv/.development
	$(BIN)/python test/machines/run.py haswell x86-64 $(FLAGS)

test-mlir: .venv/.development .venv/.iree
	$(BIN)/pytest -m mlir

conformance: .venv/.development
	$(BIN)/python test/conformance.py

fuzz: .venv/.development
	$(BIN)/python test/fuzz.py

bench: .venv/.export $(BENCH:%=$(MODELS)/%.inputs.npz)
	$(BIN)/python benchmarks/compare.py --models "$(MODELS)" $(BENCH)

bench-budget: .venv/.export $(patsubst %,$(MODELS)/%.inputs.npz,bert distilgpt2-dynamic gen4g gen1.5g)
	$(BIN)/python benchmarks/budget.py "$(MODELS)"
	$(BIN)/python benchmarks/budget_plot.py "$(MODELS)" docs/budget.svg

open-models: $(patsubst %,$(MODELS)/%.inputs.npz,minilm $(OPEN) distilbert-open detr) $(DECODERS:%=$(MODELS)/%)

bench-sentences: .venv/.export $(MODELS)/minilm.inputs.npz
	$(BIN)/python benchmarks/sizes/sentences.py --models "$(MODELS)" $(FLAGS)

bench-sizes: .venv/.export $(OPEN:%=$(MODELS)/%.inputs.npz)
	$(BIN)/python benchmarks/sizes/open_sizes.py --models "$(MODELS)" $(FLAGS)

bench-decoders: .venv/.export $(DECODERS:%=$(MODELS)/%)
	$(BIN)/python benchmarks/sizes/decoders.py --models "$(MODELS)" $(FLAGS)

bench-lengths: .venv/.export $(MODELS)/distilbert-open.inputs.npz
	$(BIN)/python benchmarks/sizes/train_lengths.py --models "$(MODELS)" $(FLAGS)

bench-quantize: .venv/.export $(MODELS)/smollm2
	$(BIN)/python benchmarks/text/quantize.py quality --models "$(MODELS)" $(FLAGS)

bench-quantized-memory: .venv/.export $(MODELS)/smollm2
	$(BIN)/python benchmarks/text/quantize.py running --models "$(MODELS)" $(FLAGS)

bench-quantize-large: .venv/.export
	$(BIN)/python benchmarks/text/quantize.py large --models "$(MODELS)" $(FLAGS)

bench-int8: .venv/.export $(foreach name,minilm bert resnet50,$(MODELS)/$(name).inputs.npz $(MODELS)/$(name)-int8.inputs.npz)
	$(BIN)/python benchmarks/int8.py --models "$(MODELS)" $(FLAGS)

bench-generate: .venv/.export $(PEERS)/.ready
	$(BIN)/python benchmarks/text/generate.py --models "$(MODELS)" --peers "$(PEERS)/bin/python" $(FLAGS)

bench-streamed bench-lora: bench-%: .venv/.export
	$(BIN)/python benchmarks/text/$*.py --models "$(MODELS)" $(FLAGS)

sweep: .venv/.runtime
	$(BIN)/python benchmarks/sweep.py build $(SWEEP)

docs: .venv/.runtime
	$(BIN)/python docs/generate.py

clean:
	rm -rf .venv .editable build dist

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "abele needs Python 3.11 or later; name one with PYTHON=" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[dev]"
	@touch $@ .venv/.runtime

# PyTorch is large, so it is installed only for benchmarks, or when a model has to be exported.
.venv/.export: | .venv/.development
	$(INSTALL) -r benchmarks/requirements.txt
	@touch $@

# The wheel is large, and is used only for its iree-opt, which has LLVM's parser of MLIR.
.venv/.iree: | .venv/.development
	$(INSTALL) --no-deps iree-base-compiler==3.14.0
	@touch $@

$(CLIENTS)/.ready: pyproject.toml constraints.txt benchmarks/clients/requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv "$(CLIENTS)"
	$(subst $(BIN),$(CLIENTS)/bin,$(INSTALL)) -e . -r benchmarks/clients/requirements.txt
	@touch $@

# optimum-intel asks for torchvision, which text does not need and a CPU's PyTorch may not load.
$(PEERS)/.ready: benchmarks/text/requirements-peers.txt | $(BIN)/pip
	$(BIN)/python -m venv "$(PEERS)"
	$(PEERS)/bin/python -m pip install --quiet -r $<
	$(PEERS)/bin/python -m pip uninstall --quiet --yes torchvision
	@touch $@

$(MODELS)/gen%.inputs.npz: | .venv/.runtime
	$(BIN)/python benchmarks/models/generate_transformer.py $* "$(MODELS)/gen$*.onnx"

$(MODELS)/bert-int8.inputs.npz $(MODELS)/resnet50-int8.inputs.npz: $(MODELS)/%-int8.inputs.npz: $(MODELS)/%.inputs.npz
	$(BIN)/python benchmarks/models/quantize_models.py $* "$(MODELS)"

$(MODELS)/detr.inputs.npz:
	$(MAKE) .venv/.export
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python benchmarks/models/export_detr.py "$(MODELS)"

$(MODELS)/kokoro.onnx:
	$(MAKE) .venv/.export
	mkdir -p "$(MODELS)"
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python -c 'import huggingface_hub, shutil, sys; \
		shutil.copyfile(huggingface_hub.hf_hub_download(*sys.argv[1:3]), sys.argv[3])' \
		onnx-community/Kokoro-82M-v1.0-ONNX onnx/model.onnx "$@.part"
	mv "$@.part" "$@"

# The folder gets its name last, as the sign that the export is whole.
$(DECODERS:%=$(MODELS)/%): $(MODELS)/%:
	$(MAKE) $(CLIENTS)/.ready
	HF_HUB_DISABLE_TELEMETRY=1 $(CLIENTS)/bin/optimum-cli export onnx $(EXPORT_$*) "$@.part"
	mv "$@.part" "$@"

$(MODELS)/families:
	$(MAKE) $(CLIENTS)/.ready
	HF_HUB_DISABLE_TELEMETRY=1 $(CLIENTS)/bin/python benchmarks/text/random_decoders.py "$@.part"
	mv "$@.part" "$@"

$(MODELS)/%.inputs.npz:
	$(MAKE) .venv/.export
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python benchmarks/export_models.py $* "$(MODELS)"
