//! Background tasks: keeping the head fresh, reloading certificates, and removing purged wheels.

use std::time::Duration;

use jiff::Timestamp;
use kpm_format::blob::{Blob, Class};
use kpm_registry::RegistryError;
use kpm_registry::storage::blocking;
use kpm_signing::VerifiedHead;

use crate::{AppState, Tls};

/// How many seconds a head lasts, where neither the root nor the operator has chosen.
const DEFAULT_LIFETIME: u32 = 30 * 24 * 60 * 60;
const MAX_PAUSE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub(crate) async fn run(state: AppState, tls: Option<Tls>, mut pause: Duration) {
    loop {
        tokio::time::sleep(pause).await;
        if let Some(Tls { certificate, key, config }) = &tls
            && let Err(cause) = config.reload_from_pem_file(certificate, key).await
        {
            tracing::warn!(target: "server", %cause, "cannot reload the certificate, so it stays");
        }
        pause = tend_head(&state).await;
        sweep_wheels(&state).await;
    }
}

pub(crate) async fn sweep_wheels(state: &AppState) {
    let (Ok(head), state) = (state.head().await, state.clone()) else { return };
    let sweep = move || state.wheels.sweep(|release| head.roots().tombstone(release).is_some());
    if let Err(cause) = blocking(sweep).await {
        tracing::warn!(target: "server", %cause, "cannot remove old wheels");
    }
}

/// Returns how long to wait before the next check.
pub(crate) async fn tend_head(state: &AppState) -> Duration {
    keep_head_fresh(state, Timestamp::now()).await.unwrap_or_else(|cause| {
        tracing::error!(target: "server", %cause, "cannot keep the head fresh");
        PAUSE_AFTER_FAILURE
    })
}

/// Gives the head a lifetime, and signs it again once half of that is over.
async fn keep_head_fresh(state: &AppState, now: Timestamp) -> Result<Duration, RegistryError> {
    let Some(writer) = &state.writer else { return Ok(MAX_PAUSE) };
    let head = state.head().await?;
    let lifetime = |head: &VerifiedHead| {
        head.head().lifetime.or(head.lifetime().is_none().then_some(DEFAULT_LIFETIME))
    };
    let lacks_digest = |blob: &Blob| blob.class == Class::Namespace && blob.packages.is_none();
    if head.is_due(now)
        || lifetime(&head) != head.head().lifetime
        || head.head().blobs.iter().any(lacks_digest)
    {
        // A commit would fork a mirror from its source.
        if kpm_registry::scope::is_copy(&*state.storage, &head).await? {
            return Ok(MAX_PAUSE);
        }
        let _turn = state.commits.lock().await;
        if writer.renew_head(now, lifetime).await? {
            tracing::info!(target: "audit", action = "refresh-head");
        }
    }
    let seconds = head.lifetime().unwrap_or(DEFAULT_LIFETIME);
    Ok(MAX_PAUSE.min(Duration::from_secs(seconds.max(1).into()) / 8))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;
    use std::sync::Arc;

    use kpm_registry::storage::Folder;
    use kpm_signing::{PrivateKey, Root, Roots};

    use super::*;
    use crate::tokens::Tokens;
    use crate::{BasePath, Limits, Settings, Wheels};

    #[test]
    fn a_head_is_signed_again_when_it_is_due_and_only_then() {
        assert_sequences(Some(3600), [(1, 1), (31, 2), (32, 2), (600, 3)]);
    }

    #[test]
    fn a_head_lasts_thirty_days_where_the_root_is_silent() {
        const DAY: u64 = 24 * 60;
        assert_sequences(None, [(0, 2), (14 * DAY, 2), (16 * DAY, 3), (100 * DAY, 4)]);
    }

    /// Each step is the minutes from now, and the head's sequence then.
    fn assert_sequences(max_head_age: Option<u32>, steps: [(u64, u64); 4]) {
        let (folder, key) = (tempfile::tempdir().unwrap(), PrivateKey::from_seed(&[1; 32]));
        let root = Root::first(key.public(), key.public(), [].into());
        let roots = Roots::start(&Root { max_head_age, ..root }, &key).unwrap();
        let state = AppState::new(Settings {
            storage: Arc::new(Folder::new(folder.path().into())),
            registry: roots.id(),
            wheels: Wheels::new(folder.path().join("wheels"), 0),
            index_key: Some(key),
            tokens: Tokens::new(folder.path().into(), roots.id()),
            is_public: true,
            base_path: BasePath::default(),
            tls: None,
            limits: Limits {
                requests_per_second: NonZeroU32::MIN,
                connections: NonZeroU32::MIN,
                timeout: Duration::ZERO,
                release_bytes: 0,
            },
        });
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let writer = state.writer.as_ref().unwrap();
            writer.init(roots).await.unwrap();
            for (minutes, sequence) in steps {
                let now = Timestamp::now() + Duration::from_mins(minutes);
                keep_head_fresh(&state, now).await.unwrap();
                let head = state.head().await.unwrap();
                head.check_fresh(now).unwrap();
                assert_eq!(head.head().sequence, sequence);
            }
        });
    }
}
