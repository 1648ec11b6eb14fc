//! Machines with GPUs that are not there: the drivers in `tests/stand-ins`, and KFD's topology.

use std::process::Command;
use std::sync::OnceLock;

use super::{Run, Terminal, cubin, fixture, repository};

const TOPOLOGY: &str = "sys/devices/virtual/kfd/kfd/topology/nodes";

fn build(source: &str) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    let library = scratch.path().join("library.so");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-o"]).arg(&library);
    Run::of(cc.arg(repository().join("tests/stand-ins").join(source))).succeeds();
    fs_err::read(library).unwrap()
}

impl Terminal {
    /// `gpus` is like `sm_120 sm_86`, and `driver` is a build such as `570.124.06`.
    pub(crate) fn with_nvidia(&self, gpus: &str, cuda: &str, driver: &str) -> Self {
        static LIBRARY: OnceLock<Vec<u8>> = OnceLock::new();
        let library = LIBRARY.get_or_init(|| build("cuda.c"));
        self.with_library("libcuda.so.1", &format!("libcuda.so.{driver}"), library)
            .without_env("CUDA_VISIBLE_DEVICES")
            .env("STAND_IN_CUDA_GPUS", gpus)
            .env("STAND_IN_CUDA_VERSION", cuda)
            .env("STAND_IN_CUBIN", fixture(&cubin("sm_90")))
    }

    /// `gpus` is like `gfx1036 gfx90a:sramecc+:xnack-`.
    pub(crate) fn with_amd(&self, gpus: &str, rocm: &str) -> Self {
        static LIBRARY: OnceLock<Vec<u8>> = OnceLock::new();
        let nodes: Vec<_> = gpus.split(' ').map(kfd_properties).collect();
        self.with_kfd(&nodes)
            .with_library(
                "libamdhip64.so",
                "libamdhip64.so.6",
                LIBRARY.get_or_init(|| build("hip.c")),
            )
            .env("STAND_IN_HIP_GPUS", gpus)
            .env("STAND_IN_HIP_VERSION", rocm)
    }

    /// A CPU node, then a GPU node with each of these properties, and no HIP runtime.
    pub(crate) fn with_kfd(&self, gpus: &[impl AsRef<str>]) -> Self {
        let root = self.cd(self.sysroot());
        root.write(
            format!("{TOPOLOGY}/0/properties"),
            "cpu_cores_count 16\nsimd_count 0\nvendor_id 0\n",
        );
        root.write("dev/kfd", "");
        for (gpu, own) in gpus.iter().enumerate() {
            let (location, minor) = ((0xc0 + gpu) << 8, 128 + gpu);
            let properties = format!(
                "cpu_cores_count 0\nsimd_count 64\nlds_size_in_kb 64\nvendor_id 4098\ndomain 0\n\
                 location_id {location}\ndrm_render_minor {minor}\nlocal_mem_size 0\n{}\n",
                own.as_ref()
            );
            root.write(format!("{TOPOLOGY}/{}/properties", gpu + 1), properties);
            root.write(format!("dev/dri/renderD{minor}"), "");
        }
        self.without_env("ROCR_VISIBLE_DEVICES").without_env("CUDA_VISIBLE_DEVICES")
    }

    /// Installs a library as drivers are installed: under its version, with a link to that.
    pub(crate) fn with_library(&self, link: &str, file: &str, bytes: &[u8]) -> Self {
        let folder = self.cd(self.sysroot().join("lib"));
        folder.write(file, bytes);
        let _ = fs_err::remove_file(folder.path(link));
        std::os::unix::fs::symlink(file, folder.path(link)).unwrap();
        self.env("LD_LIBRARY_PATH", folder.path("")).env("STAND_IN_LOG", self.sysroot().join("log"))
    }

    /// Such as `cuInit:crash`. `tests/stand-ins/common.h` has the forms.
    pub(crate) fn with_fault(&self, fault: &str) -> Self {
        self.env("STAND_IN_FAULT", fault)
    }

    /// What the stand-in has done so far, such as `load sm_90 on GPU 0`.
    pub(crate) fn driver_log(&self) -> Vec<String> {
        let log = fs_err::read_to_string(self.sysroot().join("log")).unwrap_or_default();
        log.lines().map(String::from).collect()
    }

    /// The lines of [`Self::driver_log`] that start with `action`, without it.
    pub(crate) fn driver_did(&self, action: &str) -> Vec<String> {
        let log = self.driver_log();
        log.iter().filter_map(|line| Some(line.strip_prefix(action)?.trim().to_owned())).collect()
    }

    /// One field of each device that `kpm device` lists under an API.
    #[track_caller]
    pub(crate) fn listed(&self, api: &str, field: &str) -> Vec<String> {
        let report = self.kpm(&format!("device --json --api {api}")).succeeds().json();
        let text =
            |value: &serde_json::Value| value.as_str().map_or(value.to_string(), String::from);
        report["devices"].as_array().unwrap().iter().map(|device| text(&device[field])).collect()
    }

    /// Why an API has no device: `failed: REASON` or `absent: REASON`.
    #[track_caller]
    pub(crate) fn why_no_device(&self, api: &str) -> String {
        let report = self.kpm(&format!("device --json --api {api}")).succeeds().json();
        let why = &report["unavailable"][0];
        let verdict = if why["failed"] == true { "failed" } else { "absent" };
        format!("{verdict}: {}", why["reason"].as_str().unwrap_or_else(|| panic!("{report:#}")))
    }
}

fn kfd_properties(target: &str) -> String {
    let digits = target.split(':').next().unwrap().trim_start_matches("gfx");
    let (major_and_minor, stepping) = digits.split_at(digits.len() - 1);
    let number: u32 = major_and_minor.parse().unwrap();
    let version =
        number / 10 * 10_000 + number % 10 * 100 + u32::from_str_radix(stepping, 16).unwrap();
    let capability = u32::from(target.contains("sramecc+")) << 26;
    format!("gfx_target_version {version}\ncapability {capability}")
}
