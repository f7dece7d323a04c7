//! The open connections of one server, and which of them is closed when there are too many.
//!
//! Refusing newcomers would let one client that holds every place fail the kubelet's probes. So the address
//! that holds the most loses a connection, and others are always served.

use std::{
    cmp::Reverse,
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use slotmap::{DefaultKey, SlotMap};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub struct Connections {
    max_connections: usize,
    max_buffered_bytes: usize,
    open: Mutex<Open>,
}

type Open = SlotMap<DefaultKey, Entry>;

struct Entry {
    peer: IpAddr,
    /// Since when a request has been awaited. `None` while one is being answered.
    waiting_since: Option<Instant>,
    /// Of the current request's body.
    buffered_bytes: usize,
    evicted: CancellationToken,
}

impl Connections {
    pub fn new(max_connections: usize, max_buffered_bytes: usize) -> Arc<Self> {
        Arc::new(Self { max_connections, max_buffered_bytes, open: Mutex::default() })
    }

    pub fn admit(self: &Arc<Self>, peer: IpAddr) -> Connection {
        let (mut open, evicted) = (self.lock(), CancellationToken::new());
        let waiting_since = Some(Instant::now());
        let key = open.insert(Entry { peer, waiting_since, buffered_bytes: 0, evicted: evicted.clone() });
        evict_down_to(&mut open, self.max_connections, |_| 1);
        Connection { all: self.clone(), key, evicted }
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Of the address with the greatest cost, connections that await a request go first: the costliest, and then
/// the one that has waited longest.
fn evict_down_to(open: &mut Open, limit: usize, cost: impl Fn(&Entry) -> usize) {
    while open.values().map(&cost).sum::<usize>() > limit {
        let mut by_peer = HashMap::<IpAddr, usize>::new();
        open.values().for_each(|entry| *by_peer.entry(entry.peer).or_default() += cost(entry));
        let victim = open.iter().filter(|(_, entry)| cost(entry) > 0).max_by_key(|(_, entry)| {
            (by_peer[&entry.peer], entry.waiting_since.is_some(), cost(entry), Reverse(entry.waiting_since))
        });
        let Some(victim) = victim.map(|(key, _)| key).and_then(|key| open.remove(key)) else { return };
        victim.evicted.cancel();
    }
}

/// One connection's place, which dropping it gives back.
pub struct Connection {
    all: Arc<Connections>,
    key: DefaultKey,
    evicted: CancellationToken,
}

impl Connection {
    /// Completes when the connection must be closed to make room.
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
    }

    /// Counts more of a request's body, until that request has been answered.
    pub fn buffer(&self, bytes: usize) {
        self.update(|entry| entry.buffered_bytes += bytes);
        evict_down_to(&mut self.all.lock(), self.all.max_buffered_bytes, |entry| entry.buffered_bytes);
    }

    /// Marks the request as read whole, for as long as the result is kept.
    pub fn answering(self: &Arc<Self>) -> Answering {
        self.update(|entry| entry.waiting_since = None);
        Answering(self.clone())
    }

    fn update(&self, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.all.lock().get_mut(self.key) {
            change(entry);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.lock().remove(self.key);
    }
}

pub struct Answering(Arc<Connection>);

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.update(|entry| (entry.waiting_since, entry.buffered_bytes) = (Some(Instant::now()), 0));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A connection from each of these hosts, a second apart.
    async fn admit<const N: usize>(all: &Arc<Connections>, hosts: [u8; N]) -> [Arc<Connection>; N] {
        let mut admitted = Vec::new();
        for host in hosts {
            tokio::time::advance(Duration::from_secs(1)).await;
            admitted.push(Arc::new(all.admit([192, 0, 2, host].into())));
        }
        admitted.try_into().ok().unwrap()
    }

    fn evicted<const N: usize>(connections: &[Arc<Connection>; N]) -> [bool; N] {
        connections.each_ref().map(|connection| connection.evicted.is_cancelled())
    }

    #[tokio::test(start_paused = true)]
    async fn the_address_with_the_most_connections_loses_the_one_that_waited_longest() {
        let all = Connections::new(4, 0);
        let first = admit(&all, [1, 2, 2, 2]).await;
        let _answering = first[1].answering();
        let newcomer = admit(&all, [3]).await;
        assert_eq!((evicted(&first), evicted(&newcomer)), ([false, false, true, false], [false]));
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_whose_requests_fill_the_server_keeps_out_only_itself() {
        let all = Connections::new(2, 0);
        let busy = admit(&all, [1, 1]).await;
        let _answering = busy.each_ref().map(Connection::answering);
        assert_eq!(evicted(&admit(&all, [1, 2]).await), [true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_largest_body_of_the_address_that_buffers_the_most_makes_room() {
        let all = Connections::new(9, 100);
        let open = admit(&all, [1, 2, 2, 2]).await;
        open[0].buffer(100);
        drop(open[0].answering());
        [(2, 25), (3, 35), (0, 45)].into_iter().for_each(|(index, bytes)| open[index].buffer(bytes));
        assert_eq!(evicted(&open), [false, false, false, true]);
    }
}
