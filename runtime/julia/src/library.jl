# Finding libkpm, and the conventions of its C API.

const SONAME = "libkpm.so.0"

libkpm::String = SONAME

function __init__()
    global libkpm = get(find_library, ENV, "KPM_LIBRARY")
    isnothing(Libc.Libdl.dlopen(libkpm; throw_error = false)) || return
    hint = "set KPM_LIBRARY to lib/$SONAME in kpm's binary archive; the wheel has none"
    throw(Error(:not_found, "cannot open `$libkpm`\nhint: $hint"))
end

# A release's archive has the library beside the command.
function find_library()
    command = Sys.which("kpm")
    isnothing(command) && return SONAME
    beside = joinpath(dirname(realpath(command)), "..", "lib", SONAME)
    return isfile(beside) ? beside : SONAME
end

"What failed, the evidence and the next step. `kind` is a symbol such as `:nothing_fits`."
struct Error <: Exception
    kind::Symbol
    message::String
end

Base.showerror(io::IO, error::Error) = print(io, "kpm: ", error.message)

# In the order of `kpm_status`.
const KINDS = (:not_found, :not_installed, :nothing_fits, :integrity, :invalid_argument, :driver)

function check(status::Int32)
    status == 0 && return
    message = unsafe_string(@ccall libkpm.kpm_last_error()::Cstring)
    throw(Error(get(KINDS, status, :other), message))
end

# A pointer from libkpm, which the garbage collector frees.
mutable struct Handle
    pointer::Ptr{Cvoid}

    function Handle(open, free)
        out = Ref(C_NULL)
        check(open(out))
        return finalizer(handle -> free(handle.pointer), new(out[]))
    end
end

const Out = Ref{Ptr{Cvoid}}

Base.unsafe_convert(::Type{Ptr{Cvoid}}, handle::Handle) = handle.pointer

free_devices(it) = @ccall libkpm.kpm_devices_free(it::Ptr{Cvoid})::Cvoid
free_project(it) = @ccall libkpm.kpm_project_free(it::Ptr{Cvoid})::Cvoid
free_package(it) = @ccall libkpm.kpm_package_free(it::Ptr{Cvoid})::Cvoid
free_module(it) = @ccall libkpm.kpm_module_free(it::Ptr{Cvoid})::Cvoid
free_kernel(it) = @ccall libkpm.kpm_kernel_free(it::Ptr{Cvoid})::Cvoid

text(pointer::Cstring) = pointer == C_NULL ? nothing : unsafe_string(pointer)

function texts(list::Ptr{Cstring})
    list == C_NULL && return nothing
    pointers = (unsafe_load(list, index) for index in Iterators.countfrom(1))
    return String[unsafe_string(it) for it in Iterators.takewhile(!=(C_NULL), pointers)]
end
