# Devices, packages, modules and kernels. Each `Facts` is the start of a struct in kpm.h.

"One of this machine's devices. Pass its `id` as a `device`."
struct Device
    id::String
    api::String
    name::String
    profile::String
end

"This machine's devices, the preferred first."
function devices()
    list = Handle(out -> @ccall(libkpm.kpm_devices_list(out::Out)::Int32), free_devices)
    found = Device[]
    GC.@preserve list while true
        facts = @ccall libkpm.kpm_devices_describe(
            list::Ptr{Cvoid}, length(found)::Csize_t,
        )::Ptr{NTuple{4,Cstring}}
        facts == C_NULL && return found
        push!(found, Device(text.(unsafe_load(facts))...))
    end
end

"A locked package whose signature has been verified."
struct Package
    handle::Handle
    name::String
end

"""
    load(name; project)

Opens a package of a project or bundle. The default is `\$KPM_PROJECT`, or else the nearest project
from the current folder upwards.
"""
function load(name::AbstractString; project = nothing)
    opened = Handle(free_project) do out
        @ccall libkpm.kpm_project_open(something(project, C_NULL)::Cstring, out::Out)::Int32
    end
    handle = Handle(free_package) do out
        @ccall libkpm.kpm_project_package(opened::Ptr{Cvoid}, name::Cstring, out::Out)::Int32
    end
    return Package(handle, name)
end

struct ModuleFacts
    name::Cstring
    bytes::Ptr{UInt8}
    size::Csize_t
    digest::Cstring
    kind::Cstring
    target::Cstring
    api::Cstring
    reason::Cstring
    pinned_by::Cstring
    kernels::Ptr{Cstring}
    is_ir::Bool
end

"The variant of a module that was chosen for a device, or a data file."
struct Variant
    handle::Handle
    name::String
    digest::String
    kind::String
    target::String
    api::Union{String,Nothing}
    reason::String
    pinned_by::Union{String,Nothing}
    kernels::Vector{String}
    is_ir::Bool
end

module_facts(handle) =
    unsafe_load(@ccall libkpm.kpm_module_describe(handle::Ptr{Cvoid})::Ptr{ModuleFacts})

function Variant(handle::Handle)
    it = module_facts(handle)
    described = (it.name, it.digest, it.kind, it.target, it.api, it.reason, it.pinned_by)
    return GC.@preserve handle Variant(handle, text.(described)..., texts(it.kernels), it.is_ir)
end

"""
    load_module(package, name; device)

Loads a module, or a data file by its path. `device` is one in this machine, such as `"cuda:1"`, or
a profile, such as `"sm_90@12.4"`. The default is the first GPU, or with none the CPU.
"""
function load_module(package::Package, name::AbstractString; device = nothing)
    handle = Handle(free_module) do out
        @ccall libkpm.kpm_package_module(
            package.handle::Ptr{Cvoid}, name::Cstring, something(device, C_NULL)::Cstring, out::Out,
        )::Int32
    end
    return Variant(handle)
end

"A copy of the verified bytes, as their compiler wrote them."
function bytes((; handle)::Variant)
    facts = module_facts(handle)
    return GC.@preserve handle copy(unsafe_wrap(Array, facts.bytes, facts.size))
end

struct KernelFacts
    name::Cstring
    symbol::Cstring
    arguments::Ptr{Cstring}
    hidden_arguments::Ptr{Cstring}
    block::NTuple{3,UInt32}
    dynamic_shared_bytes::UInt32
end

"One kernel. Call it to launch it, or give a driver its `symbol` and the bytes of its `variant`."
struct Kernel
    handle::Handle
    variant::Variant
    name::String
    symbol::String
    arguments::Union{Vector{String},Nothing}
    hidden_arguments::Vector{String}
    block::NTuple{3,Int}
    dynamic_shared_bytes::Int
end

"""
    kernel(package, name; device)

Finds a kernel by its name, or with constants: `"matmul{BLOCK=128}"`. `device` is as for
[`load_module`](@ref).
"""
function kernel(package::Package, name::AbstractString; device = nothing)
    handle = Handle(free_kernel) do out
        @ccall libkpm.kpm_package_kernel(
            package.handle::Ptr{Cvoid}, name::Cstring, something(device, C_NULL)::Cstring, out::Out,
        )::Int32
    end
    holder = Handle(free_module) do out
        @ccall libkpm.kpm_kernel_module(handle::Ptr{Cvoid}, out::Out)::Int32
    end
    it = unsafe_load(@ccall libkpm.kpm_kernel_describe(handle::Ptr{Cvoid})::Ptr{KernelFacts})
    return GC.@preserve handle Kernel(
        handle, Variant(holder), text(it.name), text(it.symbol), texts(it.arguments),
        texts(it.hidden_arguments), it.block, it.dynamic_shared_bytes,
    )
end

Base.show(io::IO, package::Package) = print(io, "KPM.Package(", package.name, ")")
Base.show(io::IO, it::Variant) = print(io, "KPM.Variant($(it.name), $(it.kind) $(it.target))")
Base.show(io::IO, it::Kernel) = print(io, "KPM.Kernel($(it.name), $(it.variant.target))")
