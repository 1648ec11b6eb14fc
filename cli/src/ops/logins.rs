//! Reaching a registry with this user's tokens.

use std::sync::Arc;

use kpm_format::Result;
use kpm_registry::storage::{Http, Logins, Source};
use kpm_registry::{Client, Location, Url};
use kpm_store::home;

pub(crate) fn client(location: &Location) -> Result<Client> {
    source(location).map(Client::new)
}

pub(crate) fn source(location: &Location) -> Result<Arc<dyn Source>> {
    Ok(match location {
        Location::Http(url) => Arc::new(server(url)?),
        storage => storage.storage()?,
    })
}

pub(crate) fn server(url: &Url) -> Result<Http> {
    let login = Logins::new(home().ok().as_deref()).find(url)?;
    Ok(Http::new(url.clone(), login)?)
}
