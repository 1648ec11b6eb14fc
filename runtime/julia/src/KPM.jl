"""
Loads and launches the kernels that kpm installed.

    saxpy = KPM.kernel(KPM.load("acme/blas"), "saxpy")
    saxpy(n, 2.0, x, y; grid = cld(n, 256))
"""
module KPM

include("library.jl")
include("loading.jl")
include("launching.jl")

end
