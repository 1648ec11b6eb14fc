use kpm_format::archive::ArchiveError;
use kpm_format::blob::BlobError;
use kpm_format::{Diagnostic, Digest, ErrorKind, PackageName};
use kpm_signing::TrustError;

use crate::Key;

pub(crate) const UNTRUSTED: &str = "its certificate is not signed by a CA that kpm trusts";

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("there is no registry at {0}")]
    NoRegistry(String),
    #[error("there is a registry at {0} already")]
    AlreadyExists(String),
    #[error("{0} is a server, and this needs the registry's own storage")]
    NotStorage(String),
    #[error("cannot reach {location}\n{cause}")]
    Unreachable { location: String, cause: String },
    #[error("{location} refused access to `{path}` ({status})")]
    Denied { location: String, path: String, status: u16, has_token: bool },
    #[error("{location} shows only some of its packages, and `{name}` is not among them")]
    Hidden { location: String, name: String, closest: Option<String> },
    #[error(
        "the head at {location} was signed by kpm 0.1.0, and cannot verify single packages of \
         `{namespace}`"
    )]
    HeadLacksPackages { location: String, namespace: kpm_format::Namespace },
    /// A bucket or an OCI registry answered, and said no.
    #[error("cannot {action}\n{cause}")]
    Service { action: String, cause: String, hint: String, is_denied: bool },
    #[error("{0} is in an OCI registry, which can hold only a mirror")]
    OnlyAMirror(String),
    #[error("{location} sent a web page, such as a login page, in place of a file\nfrom: {page}")]
    WebPage { location: String, page: String },
    #[error("{0} overwrites a file when told to create it only if absent")]
    Overwrites(String),
    #[error("{location} holds no `{name}`")]
    NothingNamed { location: String, name: String },
    #[error("{location} holds another registry\nit holds: {held}\noffered:  {offered}")]
    OtherRegistry { location: String, offered: Digest, held: Digest },
    #[error("it does not continue what {location} holds\noffered: {offered}\nheld:    {held}")]
    RolledBack { location: String, offered: String, held: String },
    #[error("{problem}")]
    Setting { problem: String, hint: String },
    #[error("{location} lacks `{key}`")]
    Missing { location: String, key: Key },
    #[error("`{key}` at {location} is longer than the {limit} bytes it should have at most")]
    TooLong { location: String, key: Key, limit: u64 },
    #[error("`{key}` at {location} cannot be used\n{cause}")]
    Damaged { location: String, key: Key, cause: Box<Self> },
    #[error("the registry's head does not list publisher {0}")]
    UnknownPublisher(Digest),
    #[error("the publisher's keysets conflict with those that the registry holds")]
    KeysetConflict,
    #[error(
        "{release} is published already, with other contents\npublished: {published}\nthis one:  \
         {offered}"
    )]
    VersionExists { release: String, published: Digest, offered: Digest },
    #[error("{0} was purged, and a purged version is never published again")]
    VersionPurged(String),
    #[error("the registry has no {0}")]
    NoSuchVersion(String),
    #[error("the registry has never granted a namespace to this publisher\npublisher: {0}")]
    NoGrant(Digest),
    #[error("keyset version {0} needed a key that the registry's owner has revoked")]
    KeysetDisowned(u64),
    #[error("another owner changed the registry's root meanwhile")]
    RootConflict,
    #[error("the registry's root does not list this index key\nkey: {0}")]
    UnlistedIndexKey(kpm_signing::PublicKey),
    #[error("{location} refused it\n{reason}")]
    Refused { location: String, status: u16, reason: String, hint: Option<String> },
    #[error("{location} has no record of its flags, and lacks {lacks} that its own head lists")]
    UnknownScope { location: String, lacks: String, flags: String },
    #[error("{location} holds files that it would now leave out: {count}, such as `{example}`")]
    OutsideScope { location: String, count: usize, example: Key },
    #[error("{location} lists a blob of a class that this kpm does not know\nblob: {digest}")]
    UnknownBlob { location: String, digest: Digest },
    #[error("`kpm registry gc` is removing an old file that this needs again")]
    GcRunning,
    #[error("a purge of `{0}` has not finished, and may delete a file that this release shares")]
    PurgeRunning(PackageName),
    #[error("it was paused for too long to know what is still unused")]
    GcStalled,
    #[error("other writers won {0} commits in a row")]
    Contention(usize),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl RegistryError {
    pub(crate) fn no_such_version(
        name: &kpm_format::PackageName,
        version: &semver::Version,
    ) -> Self {
        Self::NoSuchVersion(format!("`{name}` {version}"))
    }

    /// Whether one file is absent or wrong, as opposed to the storage failing.
    pub(crate) fn is_about_a_file(&self) -> bool {
        matches!(self, Self::Missing { .. } | Self::TooLong { .. } | Self::Damaged { .. })
    }

    /// Whether the registry gave no answer at all, as opposed to a bad one.
    pub fn is_unavailable(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::WebPage { .. }
                | Self::NoRegistry(_)
                | Self::Service { is_denied: false, .. }
        )
    }
}

impl RegistryError {
    /// For a file of the user's own that cannot be used.
    pub fn of_setting(error: impl Into<kpm_format::Error>, otherwise: &str) -> Self {
        let error = error.into();
        Self::Setting { problem: error.message, hint: error.hint.unwrap_or(otherwise.into()) }
    }
}

impl Diagnostic for RegistryError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Denied { .. } | Self::Service { is_denied: true, .. } => ErrorKind::Denied,
            Self::Hidden { .. } => ErrorKind::Denied,
            Self::NoGrant(_) | Self::UnlistedIndexKey(_) => ErrorKind::Denied,
            Self::KeysetDisowned(_) => ErrorKind::Integrity,
            Self::TooLong { .. } | Self::UnknownPublisher(_) | Self::KeysetConflict => {
                ErrorKind::Integrity
            }
            Self::Refused { status: 403, .. } => ErrorKind::Denied,
            Self::Refused { status: 422, .. } => ErrorKind::Integrity,
            Self::OtherRegistry { .. } | Self::RolledBack { .. } => ErrorKind::Integrity,
            Self::Damaged { cause, .. } => cause.kind(),
            Self::Trust(error) => error.kind(),
            Self::Blob(error) => error.kind(),
            Self::Archive(error) => error.kind(),
            _ => ErrorKind::Failure,
        }
    }

    fn hint(&self) -> Option<String> {
        const TELL: &str = "tell the registry's operator; publishing the same archive again fixes \
                            a package's files";
        Some(match self {
            Self::NoRegistry(_) => {
                "check the location, or make a registry there with `kpm registry init`".into()
            }
            Self::NotStorage(_) => "give the folder or bucket that the server serves".into(),
            Self::Denied { location, has_token: false, .. } => {
                format!("run `kpm login {location}`, or set KPM_TOKENS=\"{location}=TOKEN\"")
            }
            Self::Denied { location, status: 401, .. } => format!(
                "the token is wrong, expired or deleted: get another, and run `kpm login \
                 {location}`"
            ),
            Self::Denied { path, .. } if matches!(Key::parse(path), Some(Key::Ir(..))) => {
                "this is IR, which a token made with `--no-ir` excludes: ask the operator for one \
                 with IR, or the publisher for a binary for this device\n\
                 Vulkan, Direct3D and Metal load nothing but IR"
                    .into()
            }
            Self::Refused { hint, .. } => return hint.clone(),
            Self::Denied { .. } => {
                "the token does not cover this: ask the registry's operator for one that does"
                    .into()
            }
            Self::Hidden { closest: Some(closest), .. } => format!("did you mean `{closest}`?"),
            Self::Hidden { .. } => {
                "`kpm search` lists them; ask the registry's operator for a token that covers more\n\
                 a partial mirror lacks what `kpm mirror` was told to leave out".into()
            }
            Self::HeadLacksPackages { .. } => {
                "ask its operator to run `kpm registry refresh` where the index key is, and to \
                 update any mirror\na token for the whole namespace works meanwhile"
                    .into()
            }
            Self::OnlyAMirror(_) => {
                "use a folder, a bucket or a server, and copy that there with `kpm mirror`".into()
            }
            Self::WebPage { .. } => {
                "check the URL; a proxy or sign-in page before the registry must let kpm in".into()
            }
            Self::Overwrites(_) => {
                "racing writers would lose releases: use a service that obeys `If-None-Match`"
                    .into()
            }
            Self::Setting { hint, .. } | Self::Service { hint, .. } => hint.clone(),
            Self::Unreachable { cause, .. } if cause.contains(UNTRUSTED) => {
                "name the file of its CA, or of its self-signed certificate, in $KPM_CA_FILE".into()
            }
            Self::Unreachable { cause, .. } if cause.contains("through the proxy") => {
                "check that variable and any password in it, or list the host in $NO_PROXY".into()
            }
            Self::Unreachable { cause, .. } if cause.contains("after a redirect") => {
                "this network must reach that host too; otherwise tell the registry's operator".into()
            }
            Self::Unreachable { cause, .. } if cause.contains("429 Too Many") => {
                "it limits how often it may be asked: run the command again later".into()
            }
            Self::Unreachable { .. } => {
                "check the URL and the network; `kpm install --offline` uses what the store has"
                    .into()
            }
            Self::NothingNamed { .. } => "`kpm search` lists a registry's packages".into(),
            Self::OtherRegistry { .. } => "mirror each registry to a place of its own".into(),
            Self::RolledBack { .. } => {
                "the source may lag; after a restore, its owner runs `kpm registry recover`".into()
            }
            Self::Missing { key: Key::NamespaceIndex(..), .. } => format!(
                "a partial mirror lacks what `kpm mirror` was told to leave out\n\
                 GitHub Pages hides `_index` unless the top of the site has a file `.nojekyll`\n\
                 otherwise, {TELL}"
            ),
            Self::Missing { .. } => format!(
                "a partial mirror lacks what `kpm mirror` was told to leave out\notherwise, {TELL}"
            ),
            Self::TooLong { .. } => TELL.into(),
            Self::Damaged { cause, .. } => cause.hint().unwrap_or(TELL.into()),
            Self::VersionExists { .. } | Self::VersionPurged(_) => {
                "a version never changes: raise `version` in kpm.toml".into()
            }
            Self::NoGrant(_) => "ask its owner to run `kpm registry grant`".into(),
            Self::KeysetDisowned(_) => "ask the owner to endorse it, or for a new grant".into(),
            Self::UnlistedIndexKey(_) => "an owner can run `kpm registry key add --index`".into(),
            Self::Contention(_) | Self::RootConflict | Self::GcStalled => {
                "run the command again".into()
            }
            Self::UnknownScope { flags, .. } => format!("give {flags}; it remembers from then on"),
            Self::OutsideScope { .. } => {
                "give `--prune` to delete them; to add a package or profile, name the old ones too"
                    .into()
            }
            Self::UnknownBlob { .. } => kpm_format::document::UPGRADE.into(),
            Self::GcRunning => {
                "run the command again once it ends, or ten minutes after it was killed".into()
            }
            Self::PurgeRunning(_) => {
                "publish again once it ends; if it was stopped, an owner must run it again".into()
            }
            Self::Trust(error) => return error.hint(),
            Self::Blob(error) => return error.hint(),
            Self::Archive(error) => return error.hint(),
            _ => return None,
        })
    }
}
