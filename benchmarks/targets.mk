# Speed. docs/track-speed.md explains each target.
BASE ?= main
NEW ?= HEAD
RANGE ?= HEAD --max-count=5
# They reach the commands through the environment, so that neither make nor the shell expands them.
unexport BASE NEW RANGE BENCH
export BASE_TEXT = $(value BASE)
export NEW_TEXT = $(value NEW)
export RANGE_TEXT = $(value RANGE)
export BENCH_TEXT = $(value BENCH)
PEERS = $(if $(DEV),$(VENV)/.peers)
# These two variables hold NumPy's BLAS to slow code, which would flatter arraybridge.
MEASURE = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

.PHONY: bench-compare bench-history bench-peers

bench-compare: $(DEV)
	$(MEASURE) -m arraybridge gate --bench="$$BENCH_TEXT" -- "$$BASE_TEXT" "$$NEW_TEXT"

# The site is published even if a commit in the range fails, and the failure is still reported.
bench-history: $(DEV)
	$(BIN)/python -m asv machine --yes > /dev/null
	$(MEASURE) -m asv run --skip-existing-successful --bench="$$BENCH_TEXT" -- "$$RANGE_TEXT"; \
	status=$$?; $(BIN)/python -m asv publish && exit $$status
	@echo "To see the site: $(BIN)/python -m asv preview"

bench-peers: $(PEERS)
	$(MEASURE) -m benchmarks.race --write $(ROWS)

$(VENV)/.peers: $(DEV) benchmarks/requirements.txt
	$(BIN)/python -m pip install --quiet -r benchmarks/requirements.txt
	touch $@
