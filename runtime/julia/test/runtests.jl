# tests/platforms runs these in a project that has example/blas and test/launch, with PoCL.

using KPM, Test

const blas = KPM.load("example/blas")

function refusal(call)
    try
        call()
    catch error
        return error.kind, error.message
    end
end

@testset "launching on $api" for api in ("cpu", "opencl")
    device = only(it.id for it in KPM.devices() if it.api == api)
    saxpy = KPM.kernel(blas, "saxpy"; device)
    @test saxpy.variant.api == api

    x, y = Float32.(1:1000), ones(Float32, 1000)
    GC.gc()
    saxpy(1000, 2, x, y; grid = 4)
    @test y == 2x .+ 1
    saxpy(500, -2.0, view(x, 501:1000), view(y, 501:1000); grid = (2, 1), block = 256)
    @test y == [2x[1:500] .+ 1; ones(500)]
    saxpy(1000, 2, x, y; grid = (4, 0))
    @test y[end] == 1

    # The kernel's matrices are by rows, and Julia's by columns.
    a, c = Float32.(reshape(1:256, 16, 16) .% 7), zeros(Float32, 16, 16)
    KPM.kernel(blas, "matmul"; device)(16, a, a, c; grid = (1, 1))
    @test c == a * a
end

@testset "bytes and symbols for another machine" begin
    saxpy = KPM.kernel(blas, "saxpy"; device = "sm_90@13.0")
    @test (saxpy.symbol, saxpy.block) == ("saxpy", (256, 1, 1))
    @test saxpy.arguments == ["n: i32", "a: f32", "x: *const f32[n]", "y: *f32[n]"]
    cubin = KPM.load_module(blas, "saxpy"; device = "sm_90@13.0")
    @test (cubin.kind, cubin.target, cubin.pinned_by) == ("cubin", "sm_90", "sm_90")
    @test (cubin.kernels, cubin.is_ir) == (["saxpy"], false)
    packed = joinpath(@__DIR__, "../../../examples/blas/prebuilt/saxpy.sm_90.cubin")
    @test KPM.bytes(cubin) == KPM.bytes(saxpy.variant) == read(packed)
end

struct Pair64
    a::Int64
    b::Int64
end

@testset "structs" begin
    crowded, out = KPM.kernel(KPM.load("test/launch"), "crowded"; device = "cpu"), zeros(12)
    crowded(ones(Int, 5)..., Pair64(2, 3), 4, (5, 6), 7, ones(6)..., 2, (9f0, 0f0, 10f0), 11, 12, out; grid = 1)
    @test out == [5, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
end

@testset "mistakes are named" begin
    saxpy, x = KPM.kernel(blas, "saxpy"; device = "cpu"), ones(Float32, 4)
    for (values, problem) in [
        (5, 1, x, copy(x)) => "needs 5 elements",
        (2^31, 1, x, copy(x)) => "`n` is i32, which cannot hold 2147483648",
        (1.5, 1, x, copy(x)) => "cannot hold 1.5",
        (4, 1, ones(4), copy(x)) => "f64",
        (2, 1, view(x, 1:2:4), copy(x)) => "`x` cannot be a SubArray",
        (4, 1, x, nothing) => "was given 0",
        (4, 1, x) => "4 arguments",
    ]
        kind, message = refusal(() -> saxpy(values...; grid = 1))
        @test kind == :invalid_argument
        @test contains(message, problem)
    end
    @test first(refusal(() -> KPM.load("acme/none"))) == :not_found
    @test first(refusal(() -> KPM.kernel(blas, "saxpy"; device = "sm_35@10.2"))) == :nothing_fits
end
