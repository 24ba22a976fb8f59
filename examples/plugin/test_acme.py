from arraybridge.testing import BackendSuite


class TestAcme(BackendSuite):
    target = "acme"
