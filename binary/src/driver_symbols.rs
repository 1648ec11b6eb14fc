//! The functions that NVIDIA's driver provides to a module, as ptxas 13.5 lists them.

const NAMES: [&[u8]; 6] =
    [b"vprintf", b"vfprintf", b"malloc", b"free", b"__assertfail", b"__profile"];
const PREFIXES: [&[u8]; 7] = [
    b"__cuda_syscall",
    b"cnp",
    b"cudaDeviceMemcpy",
    b"cudaFabric",
    b"cudaGraph",
    b"cudaResizeSharedMemory",
    b"cudaSubgrid",
];

pub(super) fn is_provided(name: &[u8]) -> bool {
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
