from arraybridge.testing.speed import BackendBenchmarks


class Acme(BackendBenchmarks):
    targets = ("acme",)
