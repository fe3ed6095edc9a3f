//! Keeps SQLite's files from the machine's other users. They hold events and subscribers' secrets.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;
const RIGHTS_OF_OTHERS: u32 = 0o077;

/// A folder that exists stays as it is, since it may hold more than the store.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    builder.mode(FOLDER_MODE).recursive(true).create(folder)
}

/// Opens a file for writing, and creates it if it is missing.
pub fn open(path: &Path) -> io::Result<File> {
    restrict(path)?;
    let mut options = File::options();
    options.write(true).create(true).mode(FILE_MODE).open(path)
}

/// SQLite gives the files beside a database the mode of that, but only when it creates them.
pub fn prepare_database(path: &Path) -> io::Result<()> {
    // Closing a database that exists would drop this process's locks on it.
    if !path.exists() {
        open(path)?;
    }
    for suffix in ["", "-wal", "-shm", "-journal"] {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        restrict(Path::new(&name))?;
    }
    Ok(())
}

/// Takes away what others may do with a file, if there is one.
pub fn restrict(path: &Path) -> io::Result<()> {
    let outcome = match is_private(path) {
        Ok(false) => fs::set_permissions(path, Permissions::from_mode(FILE_MODE)),
        outcome => outcome.map(drop),
    };
    match outcome {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        // Some file systems have one mode for all files. A private folder does as well.
        Err(_)
            if path
                .parent()
                .is_some_and(|it| is_private(it).unwrap_or(false)) =>
        {
            Ok(())
        }
        Err(error) => {
            let problem = format!(
                "cannot make {} private: {error}; it must belong to the hub's user",
                path.display()
            );
            Err(io::Error::new(error.kind(), problem))
        }
    }
}

fn is_private(path: &Path) -> io::Result<bool> {
    Ok(fs::metadata(path)?.permissions().mode() & RIGHTS_OF_OTHERS == 0)
}
