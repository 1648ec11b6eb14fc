# Turning Julia's values into a launch. libkpm checks them against the package's declaration.

"`length` elements of type `T` at an address on a CUDA or HIP device."
struct DeviceArray{T}
    address::UInt
    length::Int
end

struct Launch
    size::Csize_t
    grid::NTuple{3,UInt32}
    block::NTuple{3,UInt32}
    dynamic_shared_bytes::UInt32
    use_stream::Bool
    stream::Ptr{Cvoid}
    cluster::NTuple{3,UInt32}
    cooperative::UInt32
end

struct Argument
    passing::UInt32
    element::UInt32
    data::Ptr{Cvoid}
    count::Csize_t
end

const VALUE, INPUT, OUTPUT, DEVICE, DEVICE_ARRAY, BYTES = 1:6

# In the order of `KPM_I8` to `KPM_BOOL`.
const ELEMENTS = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64, Bool]
const SCALARS = Dict(zip(split("i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 bool f16"), [ELEMENTS; Float16]))

const HostArray{T} = Union{Array{T},Base.FastContiguousSubArray{T,<:Any,<:Array}}

refuse(message) = throw(Error(:invalid_argument, message))

function element(T)
    index = findfirst(==(T === Float16 ? UInt16 : T), ELEMENTS)
    return isnothing(index) ? refuse("a kernel takes no numbers of type $T") : index
end

# What `argument` points into. `type` is as declared, such as `i32`, or empty.
function boxed(value::Real, name, type)
    T = get(SCALARS, type, typeof(value))
    fits = T <: Integer ? value isa Integer && typemin(T) <= value <= typemax(T) : true
    return fits ? Ref(convert(T, value)) : refuse("`$name` is $type, which cannot hold $value")
end
boxed(value::Union{HostArray,DeviceArray,Nothing}, name, type) = value
function boxed(value, name, type)
    isbits(value) && !(value isa AbstractArray) && return Ref(value)
    refuse("`$name` cannot be a $(typeof(value))\n" *
           "hint: pass a number, an Array, a KPM.DeviceArray, or a struct of numbers")
end

address(box::Ref{T}) where {T} = Base.unsafe_convert(Ptr{T}, box)

argument(box::Ref{T}, type) where {T<:Real} = Argument(VALUE, element(T), address(box), 1)
argument(box::Ref{T}, type) where {T} = Argument(BYTES, 0, address(box), sizeof(T))
argument(::Nothing, type) = Argument(DEVICE, 0, C_NULL, 0)
argument(array::DeviceArray{T}, type) where {T} =
    Argument(DEVICE_ARRAY, element(T), array.address, array.length)
argument(array::HostArray{T}, type) where {T} =
    Argument(startswith(type, "*const") ? INPUT : OUTPUT, element(T), pointer(array), length(array))

function dimensions(sizes)
    isnothing(sizes) && return (0, 0, 0)
    1 <= length(sizes) <= 3 || refuse("$sizes has $(length(sizes)) dimensions, and not 1 to 3")
    # libkpm takes a zero after the first as 1.
    return any(iszero, sizes) ? (0, 0, 0) : ntuple(axis -> get(Tuple(sizes), axis, 1), 3)
end

"""
    kernel(arguments...; grid, block, shared_bytes, stream, cluster, cooperative)

Runs the kernel. `grid`, `block` and `cluster` are each a number or a tuple of up to three, and all
but `grid` default to what the kernel declares. It waits for the kernel, unless it has a `stream`
and no host memory.
"""
function (kernel::Kernel)(
    values...;
    grid, block = nothing, shared_bytes = 0, stream = nothing, cluster = nothing, cooperative = false,
)
    launch = Launch(
        sizeof(Launch), dimensions(grid), dimensions(block), shared_bytes, !isnothing(stream),
        Ptr{Cvoid}(something(stream, 0)), dimensions(cluster), cooperative,
    )
    declared = something(kernel.arguments, String[])
    boxes, arguments = [], Argument[]
    for (index, value) in enumerate(values)
        name, type = split(get(declared, index, "argument $index: "), ": "; limit = 2)
        push!(boxes, boxed(value, name, type))
        push!(arguments, argument(last(boxes), type))
    end
    status = GC.@preserve boxes @ccall libkpm.kpm_kernel_launch(
        kernel.handle::Ptr{Cvoid}, launch::Ref{Launch}, arguments::Ptr{Argument},
        length(arguments)::Csize_t,
    )::Int32
    return check(status)
end
