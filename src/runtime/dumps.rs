//! State dumps, written periodically into a directory.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::{
    cluster::{Shared, describe},
    model::Timestamp,
};

/// The variable that names the directory. Only whoever starts the process chooses where it writes.
const LOCATION: &str = "LARCH_STATE_DUMP_LOCATION";
const FILE_NAME: &str = "larch-state-dump-%Y%m%d-%H%M.json";
/// What a dump is called until it is complete. There is only one such name, so crashes leave no litter.
const PARTIAL: &str = ".larch-state-dump.partial";

/// Writes a dump as soon as they are switched on, and then at their frequency. Never returns.
pub async fn write_periodically(shared: Shared) {
    let directory = std::env::var_os(LOCATION).filter(|path| !path.is_empty()).map(PathBuf::from);
    let mut settings = shared.settings.clone();
    shared.configured.clone().wait_for(|configured| *configured).await.ok();
    shared.synced.clone().wait_for(|synced| *synced).await.ok();
    let mut last = None::<tokio::time::Instant>;
    loop {
        let current = settings.borrow_and_update().clone();
        if current.dump_enabled && directory.is_none() {
            tracing::warn!("periodicStateDump.enabled has no effect, because {LOCATION} is not set");
        }
        let due = async {
            let Some(directory) = directory.as_ref().filter(|_| current.dump_enabled) else {
                return std::future::pending().await;
            };
            if let Some(last) = last {
                tokio::time::sleep_until(last + current.dump_frequency).await;
            }
            directory.clone()
        };
        let directory = tokio::select! {
            directory = due => directory,
            Ok(()) = settings.changed() => continue,
        };
        last = Some(tokio::time::Instant::now());
        match write_one(&shared, directory.clone(), current.dump_count).await {
            Ok(file) => tracing::info!(?file, "wrote a state dump"),
            Err(error) => tracing::warn!(?directory, error = describe(&error), "cannot write a state dump"),
        }
    }
}

async fn write_one(shared: &Shared, directory: PathBuf, count: usize) -> io::Result<PathBuf> {
    let (dump, now) =
        shared.engine.query(|engine, now| (engine.dump(), now)).await.map_err(io::Error::other)?;
    tokio::task::spawn_blocking(move || save(&directory, &dump, now, count)).await?
}

/// Writes one dump whole or not at all, and leaves the newest `count`.
fn save(directory: &Path, dump: &impl Serialize, now: Timestamp, count: usize) -> io::Result<PathBuf> {
    let (partial, file) = (directory.join(PARTIAL), directory.join(now.strftime(FILE_NAME).to_string()));
    let write = || {
        let mut writer = BufWriter::new(std::fs::File::create(&partial)?);
        serde_json::to_writer(&mut writer, dump)?;
        writer.flush()?;
        writer.get_ref().sync_all()?;
        std::fs::rename(&partial, &file)
    };
    let written = write();
    if written.is_err() {
        std::fs::remove_file(&partial).ok();
    }
    // Also after a failure, so that lowering the count frees a full disk.
    let pruned = prune(directory, &file, count);
    written.and(pruned).map(|()| file)
}

/// `newest` is kept whatever its name, because the clock may have been set back.
fn prune(directory: &Path, newest: &Path, count: usize) -> io::Result<()> {
    let mut dumps = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(is_dump_name) && entry.file_type()?.is_file() {
            dumps.push(entry.path());
        }
    }
    dumps.sort_by_key(|path| (path == newest, path.clone()));
    dumps[..dumps.len().saturating_sub(count)].iter().try_for_each(std::fs::remove_file)
}

fn is_dump_name(name: &str) -> bool {
    jiff::civil::DateTime::strptime(FILE_NAME, name)
        .is_ok_and(|time| time.strftime(FILE_NAME).to_string() == name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn listing(directory: &Path) -> Vec<String> {
        let entries = std::fs::read_dir(directory).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn at(time: &str) -> Timestamp {
        format!("2030-01-02T{time}:59Z").parse().unwrap()
    }

    #[test]
    fn the_oldest_dumps_go_and_other_files_stay() {
        let directory = tempfile::tempdir().unwrap();
        let others = ["larch-state-dump-20200101-0000.json.bak", "larch-state-dump-keep.json"];
        for name in others {
            std::fs::write(directory.path().join(name), "").unwrap();
        }
        for time in ["09:58", "09:59", "10:00"] {
            let file = save(directory.path(), &[time], at(time), 2).unwrap();
            assert_eq!(std::fs::read_to_string(file).unwrap(), format!("[\"{time}\"]"));
        }
        let kept = ["larch-state-dump-20300102-0959.json", "larch-state-dump-20300102-1000.json"];
        assert_eq!(listing(directory.path()), [others[0], kept[0], kept[1], others[1]]);
    }

    #[test]
    fn a_failed_dump_leaves_no_part_and_costs_no_older_one() {
        let directory = tempfile::tempdir().unwrap();
        save(directory.path(), &1, at("10:00"), 1).unwrap();
        let unwritable = BTreeMap::from([((1, 2), 3)]);
        assert!(save(directory.path(), &unwritable, at("10:01"), 1).is_err());
        assert_eq!(listing(directory.path()), ["larch-state-dump-20300102-1000.json"]);
    }

    #[test]
    fn the_new_dump_stays_when_the_clock_went_back() {
        let directory = tempfile::tempdir().unwrap();
        for time in ["10:00", "09:00"] {
            save(directory.path(), &1, at(time), 1).unwrap();
        }
        assert_eq!(listing(directory.path()), ["larch-state-dump-20300102-0900.json"]);
    }
}
