//! What control planes on one machine must share: the cores and the ports. File locks do the
//! counting, so it holds across processes and a crash releases everything.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::programs::cache;

/// Below Linux's ephemeral range, so no outgoing connection can take a port while its server restarts.
const PORTS: Range<u16> = 21_000..23_000;

pub fn lock_file(name: &str) -> Result<File> {
    let directory = cache()?.join("locks");
    fs::create_dir_all(&directory).with_context(|| format!("creating {}", directory.display()))?;
    File::create(directory.join(name)).with_context(|| format!("opening the lock {name}"))
}

fn try_lock(name: &str) -> Result<Option<File>> {
    let file = lock_file(name)?;
    Ok(file.try_lock().is_ok().then_some(file))
}

/// Waits for the right to run a control plane. More than two to a core would starve each other.
pub async fn control_plane_slot() -> Result<File> {
    let slots = 2 * std::thread::available_parallelism()?.get();
    loop {
        for slot in 0..slots {
            if let Some(lock) = try_lock(&format!("slot-{slot}"))? {
                return Ok(lock);
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// A free loopback port, which no other control plane will pick while the lock lives.
pub fn reserve_port() -> Result<(u16, File)> {
    for _ in PORTS {
        let port = fastrand::u16(PORTS);
        if let Some(lock) = try_lock(&format!("port-{port}"))?
            && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
        {
            return Ok((port, lock));
        }
    }
    bail!("no free port in {PORTS:?}")
}
