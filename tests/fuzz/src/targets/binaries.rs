//! Every reader of a kernel file, and the audit.

use kpm_binary::{Entry, Inspected, audit};
use kpm_format::{Code, Requirement};
use kpm_resolver::Occupancy;

use crate::checks::{accepted, survives_json};
use crate::choosing;
use crate::seeds::{files, kernel_files};

pub(super) fn seeds() -> Vec<Vec<u8>> {
    [kernel_files(), files("examples/blas/prebuilt/saxpy.*"), files("tests/fixtures/src/*.cu")]
        .concat()
}

pub(super) fn run(file: &[u8]) -> bool {
    let entries = accepted(kpm_binary::entries(file)).unwrap_or_default();
    let sound = entries.iter().filter_map(variant).count();
    if sound == 0 {
        // It could still be shipped as a data file, or as a driver's program binary.
        audit::scan_data_file("kernels.h", file, &audit::SourceFiles::new());
        audit::scan(&Code::file(), file);
    }
    sound > 0
}

/// Takes an entry as far as `kpm pack` and `kpm explain` would.
pub(super) fn variant(entry: &Entry<'_>) -> Option<Inspected> {
    let (bytes, inspected) = accepted(entry.read())?;
    let Inspected { code, kernels, .. } = &inspected;
    assert!(bytes == entry.bytes().unwrap());
    assert!(kernels.is_sorted_by(|a, b| a.name < b.name));
    let requirement = Requirement::from(code.clone());
    survives_json(&requirement);
    survives_json(kernels);

    if let Some(target) = code.target() {
        assert_eq!(target.to_string().parse(), Ok(target.clone()));
        assert_eq!(inspected.clone().declare(&target), Ok(()));
    }
    if let Code::VulkanSpirv(_) = code {
        let interfaces = kpm_binary::shader_interfaces(&bytes).unwrap();
        assert!(kernels.iter().all(|kernel| interfaces.iter().any(|it| it.name == kernel.name)));
    }
    assert!(audit::scan(code, &bytes).is_sorted_by(|a, b| a.concern < b.concern));
    assert_eq!(audit::mismatch(kernels, kernels), None);
    for occupancy in kernels.iter().filter_map(|kernel| Occupancy::of(kernel, code, None)) {
        assert!(occupancy.percent <= 100, "{occupancy}");
    }
    choosing::variant(&requirement);
    Some(inspected)
}
