//! The thread through which every write goes out, and on which its answer and its echo come back.
//!
//! Waking a thread with cold caches costs more than handling an answer. So the writers share one thread,
//! which naps while many requests are out and then takes their answers together.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::{Client, client::Body};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

use crate::cluster::Connector;

/// With fewer requests out, the thread wakes for each answer, so a quiet Larch binds without delay.
const BUSY: usize = 12;
const NAP: Duration = Duration::from_millis(8);

pub struct Wire {
    /// A connection is served by the runtime that opened it, so tasks on this one use only these clients,
    /// and other tasks never do.
    pub runtime: Handle,
    /// For the watches and calls that this thread makes through kube's `Api`. It repeats throttled calls.
    pub client: Client,
    /// Sends each request once.
    direct: Client,
    unanswered: Arc<AtomicUsize>,
    /// The thread ends when this is dropped.
    _keep_running: oneshot::Sender<()>,
}

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("cannot start the thread for writes")]
    Thread(#[from] io::Error),
    #[error("cannot set up a client for writes")]
    Client(#[from] kube::Error),
}

impl Wire {
    pub fn start(connector: &Connector) -> Result<Self, WireError> {
        let unanswered = Arc::new(AtomicUsize::new(0));
        let count = unanswered.clone();
        let nap_if_busy = move || {
            if count.load(Ordering::Relaxed) >= BUSY {
                thread::sleep(NAP);
            }
        };
        let runtime = Builder::new_current_thread().enable_all().on_thread_park(nap_if_busy).build()?;
        let (handle, (keep_running, dropped)) = (runtime.handle().clone(), oneshot::channel());
        thread::Builder::new().name("wire".to_owned()).spawn(move || runtime.block_on(dropped))?;
        let (client, direct) = {
            let _inside = handle.enter();
            (connector.client()?, connector.direct_client()?)
        };
        Ok(Self { runtime: handle, client, direct, unanswered, _keep_running: keep_running })
    }

    pub async fn exchange(&self, request: Request<Body>) -> kube::Result<Response<Bytes>> {
        let _unanswered = Unanswered::count_in(&self.unanswered);
        let (head, body) = self.direct.send(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}

/// Counts a request until it is answered or given up.
struct Unanswered<'a>(&'a AtomicUsize);

impl<'a> Unanswered<'a> {
    fn count_in(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
