//! Reading a bundle that is one tar file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use kpm_format::Result;
use kpm_format::tarball::{self, Member};

/// A single-file bundle. Its members have the same paths as in a bundle folder.
pub struct Packed {
    input: Input,
    members: BTreeMap<PathBuf, Member>,
}

enum Input {
    File(std::fs::File),
    Memory(Cow<'static, [u8]>),
}

impl Packed {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = fs_err::File::open(path)?;
        let members = tarball::members(&mut file)?;
        Ok(Self::new(path, Input::File(file.into_parts().0), members))
    }

    pub fn from_bytes(dir: &Path, bytes: Cow<'static, [u8]>) -> Result<Self> {
        let members = tarball::members(&mut io::Cursor::new(&*bytes))?;
        Ok(Self::new(dir, Input::Memory(bytes), members))
    }

    fn new(dir: &Path, input: Input, listed: Vec<Member>) -> Self {
        let members = listed.into_iter().map(|member| (dir.join(&member.name), member));
        Self { input, members: members.collect() }
    }

    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(member) = self.members.get(path) else { return Ok(None) };
        let part = Member { size: member.size.min(limit), ..member.clone() };
        match &self.input {
            Input::File(file) => read_in_place(file, &part),
            Input::Memory(bytes) => part.read(&mut io::Cursor::new(&**bytes)),
        }
        .map(Some)
    }

    pub fn children(&self, folder: &Path) -> Vec<PathBuf> {
        self.members.keys().filter(|path| path.parent() == Some(folder)).cloned().collect()
    }
}

/// A forked process shares the file's position, so this never uses it.
#[cfg(unix)]
fn read_in_place(file: &std::fs::File, member: &Member) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; member.size as usize];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, member.offset).map(|()| bytes)
}

#[cfg(not(unix))]
fn read_in_place(mut file: &std::fs::File, member: &Member) -> io::Result<Vec<u8>> {
    static POSITION: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _held = POSITION.lock();
    member.read(&mut file)
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed").field("members", &self.members.len()).finish_non_exhaustive()
    }
}
