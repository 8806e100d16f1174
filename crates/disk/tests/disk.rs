//! Atomic writes, and what every connection to SQLite has in common.

use std::io::Write;
use std::{fs, thread};

use veilmatch_base::{ErrorKind, Result, bail};
use veilmatch_disk::sqlite::{Connection, Database, Migration, ROLLBACK, WRITE_AHEAD};
use veilmatch_disk::{At, files, text};

const TABLES: &[Migration] = &[|db| db.run("CREATE TABLE notes (note TEXT)")];

#[test]
fn writers_of_one_file_leave_it_whole_and_nothing_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let (path, texts) = (&folder.path().join("file"), ["a", "b"].map(|it| it.repeat(10_000)));
    thread::scope(|scope| {
        for text in &texts {
            scope.spawn(|| (0..10).for_each(|_| text::write_private(path, text).unwrap()));
        }
    });
    let failed = files::replace(path, |file| {
        file.write_all(b"half").at(path)?;
        bail!(Storage, "the disk is full")
    });
    assert!(failed.is_err());
    assert!(texts.contains(&fs::read_to_string(path).unwrap()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn each_profile_is_hardened_keeps_its_journal_and_tells_damage() {
    for (profile, journal) in [(WRITE_AHEAD, "wal"), (ROLLBACK, "delete")] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notes.db");
        let database = Database::create(Some(path.clone()), profile, TABLES).unwrap();
        let flags = ["secure_delete", "cell_size_check", "trusted_schema"]
            .map(|name| database.with(|db| db.value(&format!("PRAGMA {name}"), [])).unwrap());
        assert_eq!(flags, [true, true, false].map(Some));
        let mode = database.with(|db| db.value::<String>("PRAGMA journal_mode", []));
        assert_eq!(mode.unwrap().unwrap(), journal);

        let refused: Result<()> = database.write(|db| {
            db.run("INSERT INTO notes VALUES ('undone')")?;
            bail!(Usage, "refused")
        });
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Usage);
        assert_eq!(database.with(|db| db.exists("SELECT 1 FROM notes", [])), Ok(false));

        fs::write(&path, [7; 4096]).unwrap();
        assert_eq!(database.with(Connection::version).unwrap_err().kind(), ErrorKind::Corrupt);
        fs::remove_file(&path).unwrap();
        assert_eq!(database.with(Connection::version).unwrap_err().kind(), ErrorKind::Corrupt);
    }
}
