# Speed. docs/track-speed.md explains each target.
BASE ?= main
RANGE ?= -10 HEAD
PEERS = $(if $(DEV),$(VENV)/.peers)
# These two variables hold NumPy's BLAS to slow code, which would flatter arraybridge.
MEASURE = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

.PHONY: bench-compare bench-history bench-peers

bench-peers: $(PEERS)
	$(MEASURE) -m benchmarks.race --write $(ROWS)

$(VENV)/.peers: $(DEV) benchmarks/requirements.txt
	$(BIN)/python -m pip install --quiet -r benchmarks/requirements.txt
	touch $@
