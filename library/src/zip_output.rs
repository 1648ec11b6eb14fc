//! Writing a zip file to a disk that may fail.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};

use zip::ZipWriter;

/// After one error it discards all that it is given, and only `flush` fails. A `ZipWriter` that is
/// dropped finishes its file: it prints if it cannot, and may panic if a seek left it short.
pub struct ZipOutput<W: Write> {
    output: BufWriter<W>,
    position: u64,
    end: u64,
    has_failed: bool,
}

/// End with `finish()?.flush()`.
pub fn zip_writer<W: Write + Seek>(output: W) -> ZipWriter<ZipOutput<W>> {
    let output = BufWriter::new(output);
    ZipWriter::new(ZipOutput { output, position: 0, end: 0, has_failed: false })
}

impl<W: Write> ZipOutput<W> {
    /// Takes the position that a call led to.
    fn follow(&mut self, position: io::Result<u64>) -> io::Result<u64> {
        self.has_failed |= position.is_err();
        self.position = *position.as_ref().unwrap_or(&self.end);
        self.end = self.end.max(self.position);
        position
    }
}

impl<W: Write> Write for ZipOutput<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = if self.has_failed { Ok(()) } else { self.output.write_all(bytes) };
        self.follow(written.map(|()| self.position + bytes.len() as u64)).map(|_| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.has_failed {
            true => Err(io::Error::other("an earlier write failed")),
            false => self.output.flush(),
        }
    }
}

impl<W: Write + Seek> Seek for ZipOutput<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            _ if !self.has_failed => self.output.seek(to),
            SeekFrom::Start(position) => Ok(position),
            SeekFrom::Current(by) => Ok(self.position.saturating_add_signed(by)),
            SeekFrom::End(by) => Ok(self.end.saturating_add_signed(by)),
        };
        self.follow(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails one call.
    struct Flaky(io::Cursor<Vec<u8>>, isize);

    impl Flaky {
        fn step(&mut self) -> io::Result<&mut io::Cursor<Vec<u8>>> {
            self.1 -= 1;
            if self.1 == 0 { Err(io::Error::other("fault")) } else { Ok(&mut self.0) }
        }
    }

    impl Write for Flaky {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.step()?.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    impl Seek for Flaky {
        fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
            self.step()?.seek(to)
        }
    }

    #[test]
    fn any_failure_is_an_error_and_no_panic() {
        for nth in 1..=12 {
            let write = || -> io::Result<()> {
                let mut writer = zip_writer(Flaky(io::Cursor::default(), nth));
                for name in ["a", "b", "c"] {
                    writer.start_file(name, zip::write::SimpleFileOptions::default())?;
                    writer.write_all(b"contents")?;
                }
                writer.finish()?.flush()
            };
            assert!(write().is_err(), "{nth}");
        }
    }
}
