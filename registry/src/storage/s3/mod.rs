use std::ops::Range;
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kpm_format::{Environment, limits};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{
    Error, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    RetryConfig,
};
use tokio::sync::OnceCell;

use super::transport::Transport;
use super::{FileInfo, Object, Source, Storage, pieces, within};
use crate::{Key, Location, RegistryError};

mod connector;
mod failure;
mod settings;

use connector::Connector;
use failure::{failure, is_missing_bucket};
use settings::Settings;

/// A larger file goes up in parts of this size, so that no request runs long.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;
/// It stays in the bucket, so that later probes need one request and no right to delete.
const PROBE: &str = ".kpm-probe";

/// A repository under a prefix of an S3 bucket.
pub(crate) struct Bucket {
    location: String,
    prefix: Path,
    store: AmazonS3,
    probed: OnceCell<()>,
}

impl Bucket {
    pub(crate) fn new(
        bucket: &str,
        prefix: &str,
        environment: &Environment,
    ) -> Result<Self, RegistryError> {
        let variables = environment
            .iter()
            .filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into())));
        let settings = Settings::read(bucket, variables)?;
        let location = Location::S3 { bucket: bucket.into(), prefix: prefix.into() }.to_string();
        let retry_timeout = Duration::from_secs(60);
        let transport = Transport::new(environment)?.timing_reads().into();
        let connector = Connector { transport, region: settings.region() };
        let store = settings
            .builder()
            .with_http_connector(connector)
            .with_retry(RetryConfig { max_retries: 5, retry_timeout, ..RetryConfig::default() })
            // Not every S3-compatible service supports bulk deletes.
            .with_disable_bulk_delete(true)
            .build()
            .map_err(|error| failure("use", &location, &error))?;
        Ok(Self { location, prefix: prefix.into(), store, probed: OnceCell::new() })
    }

    fn path(&self, name: impl fmt::Display) -> Path {
        format!("{}/{name}", self.prefix).into()
    }

    fn failed(&self, error: Error) -> RegistryError {
        failure("read", &self.location, &error)
    }

    fn failed_to_write(&self, error: Error) -> RegistryError {
        failure("write to", &self.location, &error)
    }

    fn if_present<T>(&self, result: Result<T, Error>) -> Result<Option<T>, RegistryError> {
        match result {
            Err(error @ Error::NotFound { .. }) if !is_missing_bucket(&error) => Ok(None),
            result => result.map(Some).map_err(|error| self.failed(error)),
        }
    }

    async fn put_if_absent(&self, path: &Path, contents: Bytes) -> Result<bool, RegistryError> {
        match self.store.put_opts(path, contents.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.failed_to_write(error)),
        }
    }

    async fn put_in_parts(
        &self,
        path: &Path,
        parts: BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<(), RegistryError> {
        let failed = |error| self.failed_to_write(error);
        let mut upload = self.store.put_multipart(path).await.map_err(failed)?;
        let outcome = self.send_parts(&mut *upload, parts).await;
        if outcome.is_err() {
            // The first error is the one to report.
            let _ = upload.abort().await;
        }
        outcome
    }

    async fn send_parts(
        &self,
        upload: &mut dyn MultipartUpload,
        mut parts: BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<(), RegistryError> {
        let failed = |error| self.failed_to_write(error);
        let mut in_flight = stream::FuturesUnordered::new();
        while let Some(part) = parts.try_next().await? {
            in_flight.push(upload.put_part(part.into()));
            if in_flight.len() == PARTS_IN_FLIGHT {
                in_flight.try_next().await.map_err(failed)?;
            }
        }
        in_flight.try_collect::<()>().await.map_err(failed)?;
        upload.complete().await.map(drop).map_err(failed)
    }
}

#[async_trait]
impl Source for Bucket {
    async fn read(&self, key: &Key, limit: u64) -> Result<Option<Bytes>, RegistryError> {
        let Some(found) = self.if_present(self.store.get(&self.path(key)).await)? else {
            return Ok(None);
        };
        if found.meta.size > limit {
            let location = self.to_string();
            return Err(RegistryError::TooLong { location, key: key.clone(), limit });
        }
        found.bytes().await.map(Some).map_err(|error| self.failed(error))
    }

    async fn open(
        &self,
        key: &Key,
        mut range: Option<Range<u64>>,
    ) -> Result<Option<Object>, RegistryError> {
        // S3 refuses a range that holds no byte.
        if range.is_some() {
            let Some(size) = self.size(key).await? else { return Ok(None) };
            range = Some(within(range, size)).filter(|range| !range.is_empty());
            if range.is_none() {
                return Ok(Some(Object { size, stream: stream::empty().boxed() }));
            }
        }
        let options = GetOptions { range: range.map(Into::into), ..GetOptions::default() };
        let found = self.if_present(self.store.get_opts(&self.path(key), options).await)?;
        Ok(found.map(|found| Object {
            size: found.meta.size,
            stream: found.into_stream().map_err(io::Error::from).boxed(),
        }))
    }

    async fn size(&self, key: &Key) -> Result<Option<u64>, RegistryError> {
        Ok(self.if_present(self.store.head(&self.path(key)).await)?.map(|found| found.size))
    }
}

#[async_trait]
impl Storage for Bucket {
    async fn create(&self, key: &Key, contents: Bytes) -> Result<bool, RegistryError> {
        self.probe().await?;
        if self.put_if_absent(&self.path(key), contents.clone()).await? {
            return Ok(true);
        }
        // The library repeats a write that got a 5xx, and the first may have taken effect.
        match self.read(key, contents.len() as u64).await {
            Err(RegistryError::TooLong { .. }) => Ok(false),
            stored => Ok(stored? == Some(contents)),
        }
    }

    async fn replace(&self, key: &Key, contents: Bytes) -> Result<(), RegistryError> {
        self.replace_path(&key.to_string(), contents).await
    }

    async fn replace_from_file(
        &self,
        key: &Key,
        file: &std::path::Path,
    ) -> Result<(), RegistryError> {
        self.probe().await?;
        let file = fs_err::File::open(file)?;
        let size = file.metadata()?.len();
        let mut parts = pieces(file, size.clamp(1, PART_BYTES as u64) as usize);
        if size > PART_BYTES as u64 {
            return self.put_in_parts(&self.path(key), parts).await;
        }
        self.replace(key, parts.try_next().await?.unwrap_or_default()).await
    }

    async fn delete(&self, key: &Key) -> Result<(), RegistryError> {
        self.delete_path(&key.to_string()).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>, RegistryError> {
        let found = self.store.list(Some(&self.path(folder))).try_collect::<Vec<_>>().await;
        let describe = |file: ObjectMeta| {
            let path = file.location.as_ref().strip_prefix(self.prefix.as_ref())?;
            let modified = Timestamp::from_second(file.last_modified.timestamp());
            Some(FileInfo {
                path: path.trim_start_matches('/').to_owned(),
                size: file.size,
                modified: modified.unwrap_or(Timestamp::MAX),
            })
        };
        Ok(found.map_err(|error| self.failed(error))?.into_iter().filter_map(describe).collect())
    }

    async fn read_path(&self, path: &str) -> Result<Option<Bytes>, RegistryError> {
        let Some(found) = self.if_present(self.store.get(&self.path(path)).await)? else {
            return Ok(None);
        };
        limits::METADATA_BYTES.check(found.meta.size).map_err(kpm_signing::TrustError::from)?;
        found.bytes().await.map(Some).map_err(|error| self.failed(error))
    }

    async fn replace_path(&self, path: &str, contents: Bytes) -> Result<(), RegistryError> {
        self.probe().await?;
        let path = self.path(path);
        if contents.len() > PART_BYTES {
            return self.put_in_parts(&path, pieces(io::Cursor::new(contents), PART_BYTES)).await;
        }
        self.store
            .put(&path, contents.into())
            .await
            .map(drop)
            .map_err(|error| self.failed_to_write(error))
    }

    async fn delete_path(&self, path: &str) -> Result<(), RegistryError> {
        match self.store.delete(&self.path(path)).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(failure("delete from", &self.location, &error)),
        }
    }

    async fn probe(&self) -> Result<(), RegistryError> {
        let probe = || async {
            for _ in 0..2 {
                if !self.put_if_absent(&self.path(PROBE), "probe\n".into()).await? {
                    return Ok(());
                }
            }
            Err(RegistryError::Overwrites(self.to_string()))
        };
        self.probed.get_or_try_init(probe).await.copied()
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}
