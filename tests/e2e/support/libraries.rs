//! Shared libraries and wheels that hold GPU code, as a linker lays them out.

use std::io::Write;

use super::{Run, Terminal, cubin, fixture, ptx};

/// A fat binary of the fixtures for targets such as `sm_80 compute_75`.
pub(crate) fn fatbin(targets: &str) -> Vec<u8> {
    let mut body = Vec::new();
    for target in targets.split(' ') {
        let (kind, name) =
            if target.starts_with("sm_") { (2, cubin(target)) } else { (1, ptx(target)) };
        let mut payload = fs_err::read(fixture(&name)).unwrap();
        payload.resize((payload.len() + 1).next_multiple_of(8), 0);
        let sm: u32 = target.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
        let mut header = [0; 64];
        (header[0], header[4]) = (kind, 64);
        header[8..16].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        header[28..32].copy_from_slice(&sm.to_le_bytes());
        header[42] = if target.ends_with('a') { 0x10 } else { 0 };
        body.extend([&header[..], &payload].concat());
    }
    [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &(body.len() as u64).to_le_bytes(), &body].concat()
}

impl Terminal {
    /// Links a shared library with these bytes in these sections.
    pub(crate) fn link(&self, library: &str, sections: &[(&str, Vec<u8>)]) {
        let build = self.cd("../build");
        let mut source = String::from(".section .note.GNU-stack,\"\",@progbits\n");
        for (number, (section, bytes)) in sections.iter().enumerate() {
            build.write(format!("{number}.bin"), bytes);
            source += &format!(".section {section},\"a\"\n.balign 8\n.incbin \"{number}.bin\"\n");
        }
        build.write("library.s", source);
        Run::of(build.command("cc").args(["-shared", "library.s", "-o", "library.so"])).succeeds();
        self.write(library, build.bytes("library.so"));
    }

    /// A library with one registered module for each list of targets.
    pub(crate) fn cuda_library(&self, library: &str, modules: &[&str]) {
        self.link(library, &Vec::from_iter(modules.iter().map(|it| (".nv_fatbin", fatbin(it)))));
    }

    /// Records these files as pip would have installed them in `site`.
    pub(crate) fn record(&self, site: &str, distribution: &str, files: &[&str]) {
        let rows: String = files.iter().map(|file| format!("{file},sha256=,1\r\n")).collect();
        self.write(format!("{site}/{distribution}.dist-info/RECORD"), rows);
    }

    /// Zips files of `folder`.
    pub(crate) fn zip(&self, archive: &str, folder: &str, files: &[&str]) {
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for file in files {
            zip.start_file(file, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(&self.bytes(format!("{folder}/{file}"))).unwrap();
        }
        self.write(archive, zip.finish().unwrap().into_inner());
    }
}
