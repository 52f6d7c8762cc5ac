import pytest
from support.kernel import Kernel


@pytest.fixture
def start_kernel():
    kernels = []

    def start(env=None):
        kernels.append(Kernel(env))
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(start_kernel):
    return start_kernel()
