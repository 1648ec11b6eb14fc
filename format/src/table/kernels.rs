//! The kernels that a release describes.

use super::{Details, PartDetails, VariantDetails};
use crate::blob::{Blob, BlobError};
use crate::kernel::Kernel;
use crate::release::Release;

impl Release {
    /// Each kernel in one of its blobs of details, with its module. A library has no modules.
    pub fn kernels_in(
        &self,
        blob: &Blob,
        stored: &[u8],
    ) -> Result<Vec<(String, Kernel)>, BlobError> {
        let variants: Vec<_> = if self.has_builds() {
            let variants = blob.open_document::<PartDetails>(stored)?.variants.into_iter();
            variants.map(|it| (String::new(), it.details)).collect()
        } else {
            let modules = blob.open_document::<Details>(stored)?.modules.into_iter();
            modules.map(|(name, details)| (name.to_string(), details)).collect()
        };
        let kernels = |(module, details): (String, VariantDetails)| {
            details.kernels.into_iter().map(move |kernel| (module.clone(), kernel))
        };
        Ok(variants.into_iter().flat_map(kernels).collect())
    }
}
