//! One registry, as of the newest head that this machine has seen of it.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use kpm_format::blob::BlobError;
use kpm_format::index::{NamespaceIndex, PackageIndex};
use kpm_format::manifest::Registry;
use kpm_format::{Namespace, PackageName, Result, ResultExt};
use kpm_registry::storage::Source;
use kpm_registry::{Client, Key, Location, RegistryError};
use kpm_signing::{Succession, TrustError, VerifiedHead};

use crate::{Context, Event};

pub struct Connection {
    cx: Context,
    pub name: String,
    pub client: Client,
    pub head: VerifiedHead,
    /// Whether the registry itself answered, and not only the store.
    pub is_live: bool,
    /// Reads only what the store has.
    stored: Client,
    /// The timeout for optional reads.
    deadline: Option<Duration>,
    /// Once one optional read has failed, the others are skipped.
    outage: OnceCell<String>,
    namespaces: RefCell<BTreeMap<Namespace, Rc<NamespaceIndex>>>,
    packages: RefCell<BTreeMap<PackageName, Rc<PackageIndex>>>,
}

/// A client of the registry whose indexes are cached in the store.
pub(super) fn client(cx: &Context, dir: &Path, registry: &Registry) -> Result<Client> {
    let location = registry.url.parse::<Location>()?.relative_to(dir);
    Ok(cx.client(&location)?.with_cache(cx.store()?))
}

impl Connection {
    /// Refreshes the head, and with it the owner's revocations, if possible. Offline there is no
    /// `client`. `is_warm` means that the store already has every release that is needed.
    pub(super) fn open(
        cx: &Context,
        dir: &Path,
        name: &str,
        registry: &Registry,
        client: Option<Client>,
        is_warm: bool,
    ) -> Result<Self> {
        let store = &cx.store()?;
        let location = registry.url.parse::<Location>()?.relative_to(dir);
        let absent = |cause: String| {
            let source = Arc::new(Absent { location: location.to_string(), cause });
            Client::new(source).with_cache(store.clone())
        };
        let offline = client.is_none();
        let mut client = client.unwrap_or_else(|| absent(OFFLINE.into()));
        let remembered = store.store.head(registry.id);
        let deadline = (is_warm && matches!(remembered, Ok(Some(_)))).then(|| refresh_deadline(cx));
        let fetched = within(cx, deadline, &client, client.head(Some(registry.id)));
        let outage = OnceCell::new();
        let is_live = fetched.is_ok();

        let head = match (fetched, remembered) {
            (Ok(head), Ok(Some(seen))) => match head.compare(&seen) {
                Succession::Newer => {
                    if !store.try_remember_head(&head)? {
                        cx.note(format!(
                            "the store is read-only, so loading will not learn what is new in \
                             registry `{name}`"
                        ));
                    }
                    head
                }
                Succession::Same => {
                    store.confirm(&store.store.head_path(&seen));
                    seen
                }
                Succession::Older | Succession::Conflict => {
                    let position = |head: &VerifiedHead| {
                        format!(
                            "root {}, sequence {}",
                            head.head().root_version,
                            head.head().sequence
                        )
                    };
                    cx.warn(format!(
                        "registry `{name}` does not continue what this machine saw before, which \
                         is kept\noffered: {}\nseen:    {}\nit may be a lagging mirror, a \
                         restored backup, or an attack",
                        position(&head),
                        position(&seen),
                    ));
                    seen
                }
            },
            // Replacing it would forget what a newer kpm has seen.
            (_, Err(error)) if error.kind == kpm_format::ErrorKind::NeedsUpgrade => {
                return Err(error);
            }
            (Ok(head), Ok(None) | Err(_)) => store.remember_head(&head).map(|()| head)?,
            (Err(error), Ok(Some(seen))) if is_outage(&error, is_warm) => {
                cx.report(Event::StaleRevocations {
                    source: format!("registry `{name}`"),
                    age: store.age_of(&store.store.head_path(&seen)),
                    cause: (!offline).then(|| error.to_string()),
                });
                // A warm install used a short timeout, and may still need to fetch some code.
                if !offline && !is_warm {
                    client = absent(cause_of(&error));
                }
                outage.get_or_init(|| cause_of(&error));
                seen
            }
            (Err(error), Err(damage)) if error.is_unavailable() => return Err(damage),
            (Err(error), _) => {
                return Err(error).context(|| format!("cannot use registry `{name}`"));
            }
        };
        if is_live && let Err(error) = head.check_fresh(jiff::Timestamp::now()) {
            let error = error.to_string();
            let why = error.lines().next().unwrap_or_default();
            cx.warn(format!("registry `{name}` may be hiding revocations\n{why}"));
        }
        Ok(Self {
            cx: cx.clone(),
            name: name.to_owned(),
            client,
            head,
            is_live,
            stored: absent(String::new()),
            deadline,
            outage,
            namespaces: RefCell::default(),
            packages: RefCell::default(),
        })
    }

    /// An optional read, which gives up quickly during an outage.
    pub(super) fn try_read<T>(
        &self,
        read: impl AsyncFn(&Client) -> Result<T, RegistryError>,
    ) -> Result<T, RegistryError> {
        if let Some(cause) = self.outage.get() {
            return self.cx.wait(read(&self.stored)).map_err(|error| match error {
                RegistryError::Unreachable { location, .. } => {
                    RegistryError::Unreachable { location, cause: cause.clone() }
                }
                error => error,
            });
        }
        within(&self.cx, self.deadline, &self.client, read(&self.client)).inspect_err(|error| {
            if error.is_unavailable() {
                self.outage.get_or_init(|| cause_of(error));
            }
        })
    }

    /// Like [`Self::package`], for a command that can do without it.
    pub fn try_package(&self, name: &PackageName) -> Result<Rc<PackageIndex>> {
        let namespace = super::cached(&self.namespaces, name.namespace(), || {
            let read = async |client: &Client| client.namespace(&self.head, name.namespace()).await;
            Ok(Rc::new(self.try_read(read)?))
        })?;
        super::cached(&self.packages, name, || {
            Ok(Rc::new(self.try_read(async |client| client.package(&namespace, name).await)?))
        })
    }

    pub fn namespace(&self, namespace: &Namespace) -> Result<Rc<NamespaceIndex>> {
        super::cached(&self.namespaces, namespace, || {
            self.cx.block_on(self.client.namespace(&self.head, namespace)).map(Rc::new)
        })
    }

    pub fn package(&self, name: &PackageName) -> Result<Rc<PackageIndex>> {
        super::cached(&self.packages, name, || {
            self.cx
                .block_on(self.client.package(&*self.namespace(name.namespace())?, name))
                .map(Rc::new)
        })
    }
}

/// Whether the error looks like an outage: no response, or one that is not the file at all. A bad
/// signature, another registry's document and a 401 do not count.
pub(super) fn is_outage(error: &RegistryError, is_warm: bool) -> bool {
    match error {
        RegistryError::Missing { .. } | RegistryError::TooLong { .. } => true,
        RegistryError::Damaged { cause, .. } => matches!(
            **cause,
            RegistryError::Blob(BlobError::WrongDigest { .. })
                | RegistryError::Trust(TrustError::Malformed(_))
        ),
        // Any valid token may read heads and keysets, so this comes from a proxy or a portal.
        RegistryError::Denied { status: 403, .. } => is_warm,
        error => error.is_unavailable(),
    }
}

/// A longer `$KPM_HTTP_TIMEOUT` means that the network is slow.
fn refresh_deadline(cx: &Context) -> Duration {
    let seconds = cx.environment.text("KPM_HTTP_TIMEOUT").and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0)).max(REFRESH_DEADLINE)
}

fn within<T>(
    cx: &Context,
    deadline: Option<Duration>,
    client: &Client,
    read: impl Future<Output = Result<T, RegistryError>>,
) -> Result<T, RegistryError> {
    let Some(deadline) = deadline else { return cx.wait(read) };
    let late = |_| RegistryError::Unreachable {
        location: client.location(),
        cause: format!("it gave no usable answer within {} s", deadline.as_secs()),
    };
    cx.wait(async { tokio::time::timeout(deadline, read).await.map_err(late)? })
}

fn cause_of(error: &RegistryError) -> String {
    let text = error.to_string();
    match error {
        RegistryError::Damaged { .. } => text,
        _ => text.lines().last().unwrap_or_default().into(),
    }
}

const REFRESH_DEADLINE: Duration = Duration::from_secs(10);
const OFFLINE: &str = "`--offline` was given, and the store lacks something that is needed";

/// A stub for a registry that must not be contacted, so that only the store's copies are used.
struct Absent {
    location: String,
    cause: String,
}

#[async_trait]
impl Source for Absent {
    async fn read(&self, _: &Key, _: u64) -> Result<Option<Bytes>, RegistryError> {
        Err(RegistryError::Unreachable {
            location: self.location.clone(),
            cause: self.cause.clone(),
        })
    }
}

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}
