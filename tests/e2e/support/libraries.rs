//! Shared libraries and wheels that hold GPU code, as a linker lays them out.

use std::io::Write;
use std::path::PathBuf;

use super::{Run, Terminal, cubin, fixture, ptx, tool};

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

    /// The targets of a file's variants.
    pub(crate) fn targets(&self, file: &str) -> String {
        let report = self.kpm(&format!("inspect {file} --json")).succeeds().json();
        let variants = report["variants"].as_array().unwrap().iter();
        variants.map(|it| it["target"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    /// Makes `dist/NAME.whl` of these files under `tree/`, and returns that path.
    pub(crate) fn wheel(&self, name: &str, more_metadata: &str, files: &[&str]) -> String {
        let [distribution, version, tag] = Vec::from_iter(name.splitn(3, '-'))[..] else {
            panic!("{name}")
        };
        let own = ["METADATA", "WHEEL", "RECORD"]
            .map(|it| format!("{distribution}-{version}.dist-info/{it}"));
        let files: Vec<_> = files.iter().copied().chain(own.iter().map(String::as_str)).collect();
        let contents = [
            format!(
                "Metadata-Version: 2.1\nName: {distribution}\nVersion: {version}\n{more_metadata}"
            ),
            format!("Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n"),
            files.iter().map(|file| format!("{file},,\n")).collect(),
        ];
        own.iter().zip(contents).for_each(|(path, text)| self.write(format!("tree/{path}"), text));
        self.zip(&format!("dist/{name}.whl"), "tree", &files);
        format!("dist/{name}.whl")
    }

    /// Makes an empty Python environment, and returns its interpreter.
    pub(crate) fn venv(&self, folder: &str) -> Option<PathBuf> {
        Run::of(self.command(tool("PYTHON")?).args(["-m", "venv", "--without-pip", folder]))
            .succeeds();
        Some(self.path(folder).join("bin/python"))
    }

    pub(crate) fn site(&self, venv: &str) -> String {
        let version =
            fs_err::read_dir(self.path(venv).join("lib")).unwrap().next().unwrap().unwrap();
        format!("{venv}/lib/{}/site-packages", version.file_name().display())
    }

    pub(crate) fn unzip(&self, archive: &str, folder: &str) {
        let archive = zip::ZipArchive::new(fs_err::File::open(self.path(archive)).unwrap());
        archive.unwrap().extract(self.path(folder)).unwrap();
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
