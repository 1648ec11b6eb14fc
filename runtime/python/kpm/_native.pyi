from typing import TypedDict

VERSION: str

class ModuleFacts(TypedDict):
    name: str
    kind: str
    target: str
    digest: str
    is_ir: bool
    api: str | None
    reason: str
    kernels: list[str]

class KernelFacts(TypedDict):
    symbol: str
    arguments: list[str] | None
    hidden_arguments: list[str]
    block: tuple[int, int, int] | None
    dynamic_shared_bytes: int

class Package:
    def __init__(self, name: str, project: str | None) -> None: ...
    def identity(self) -> tuple[str, str]: ...
    def module(self, name: str, device: str | None) -> Module: ...
    def modules(self, device: str | None) -> list[str]: ...
    def holder(self, name: str, device: str | None) -> Module: ...

class Module:
    def facts(self) -> ModuleFacts: ...
    def contents(self) -> bytes: ...
    def kernel(self, name: str) -> Kernel: ...

class Kernel:
    def facts(self) -> KernelFacts: ...
    def launch(
        self,
        shape: tuple[list[int], list[int] | None, int | None],
        stream: int | None,
        arguments: list[tuple[str, str, int, int]],
    ) -> None: ...

def encode(element: str, number: object) -> int | None: ...
def set_python_path(folders: list[str]) -> None: ...
def started_apis() -> list[str]: ...
