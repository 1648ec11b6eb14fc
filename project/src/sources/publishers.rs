//! Publishers' keysets, which this machine never rolls back.

use std::rc::Rc;

use kpm_format::{Digest, Result};
use kpm_registry::{Client, RegistryError};
use kpm_signing::{Authority, Publisher, Roots, Succession};
use kpm_store::unless_read_only;

use super::connection::is_outage;
use super::{Connection, Sources, cached};
use crate::Event;

impl Sources<'_> {
    pub fn publisher(&self, connection: &Connection, id: Digest) -> Result<Rc<Publisher>> {
        self.known_publisher(connection, id)?
            .ok_or_else(|| RegistryError::UnknownPublisher(id).into())
    }

    /// `None` if neither the registry nor the store knows of them.
    pub(super) fn known_publisher(
        &self,
        connection: &Connection,
        id: Digest,
    ) -> Result<Option<Rc<Publisher>>> {
        cached(&self.publishers, &(connection.head.roots().id(), id), || {
            Ok(self.refresh_publisher(connection, id)?.map(Rc::new))
        })
    }

    fn refresh_publisher(&self, connection: &Connection, id: Digest) -> Result<Option<Publisher>> {
        let (roots, store) = (connection.head.roots(), &self.store);
        let registry = Some(roots.id());
        let remembered = store.store.publisher(id, registry);
        let read = async |client: &Client| client.publisher(&connection.head, id).await;
        let offered = match remembered {
            Ok(Some(_)) => connection.try_read(read),
            _ => self.cx.wait(read(&connection.client)),
        };
        // An unreachable or lagging registry cannot roll back what the store knows.
        match (offered, remembered) {
            (Ok(Some(offered)), _) => {
                let newest = self.newest_keysets(offered, Some(roots))?;
                if connection.is_live {
                    store.confirm(&store.store.publisher_path(&newest, registry));
                }
                Ok(Some(newest))
            }
            (Ok(None), remembered) => Ok(remembered?),
            (Err(error), Ok(Some(seen)))
                if is_outage(&error, self.is_warm.get())
                    || matches!(error, RegistryError::Io(_)) =>
            {
                self.cx.report(Event::StaleRevocations {
                    source: format!("publisher {id}"),
                    age: store.age_of(&store.store.publisher_path(&seen, registry)),
                    cause: Some(error.to_string()),
                });
                Ok(Some(seen))
            }
            (Err(error), Err(damage)) if error.is_unavailable() => Err(damage),
            (Err(error), _) => Err(error.into()),
        }
    }

    /// The offered keysets if they extend the remembered ones, and otherwise the remembered ones.
    pub(super) fn newest_keysets(
        &self,
        offered: Publisher,
        roots: Option<&Roots>,
    ) -> Result<Publisher> {
        let trusted = |publisher| Authority { publisher, roots }.trusted_keysets();
        let (offered, registry) = (trusted(&offered), roots.map(Roots::id));
        let remembered = match self.store.store.publisher(offered.id(), registry) {
            Err(error) if error.kind == kpm_format::ErrorKind::NeedsUpgrade => {
                return Err(error);
            }
            read => read.ok().flatten(),
        };
        if let Some(remembered) = remembered {
            let seen = trusted(&remembered);
            if seen.version() < remembered.version() {
                unless_read_only(self.store.forget_publisher(&remembered, registry))?;
                unless_read_only(self.store.remember_publisher(&seen, registry))?;
            }
            match offered.compare(&seen) {
                Succession::Newer => {
                    unless_read_only(self.store.remember_publisher(&offered, registry))?;
                    return Ok(offered);
                }
                Succession::Same | Succession::Older => return Ok(seen),
                Succession::Conflict => {
                    self.cx.warn(format!(
                        "the keysets offered for publisher {} conflict with those seen before, \
                         which are kept",
                        seen.id()
                    ));
                    return Ok(seen);
                }
            }
        }
        self.store.remember_publisher(&offered, registry)?;
        Ok(offered)
    }
}
