//! A release with one wheel, whose frames are a few bytes that tell their own place.

use kpm_format::Digest;
use kpm_format::blob::Class;
use kpm_format::document::Document;
use kpm_format::library::{Span, Tree};
use serde_json::{Value, json};

use crate::forgery::Forgery;

impl Forgery {
    /// Its library has a fat binary for sm_80, sm_90 and PTX, and a bundle for gfx90a and gfx942.
    pub fn with_wheel() -> Self {
        let mut package = Self::empty();
        let record = b"gemm-1.0.dist-info/RECORD,,\nlib.so,,\n";
        let frames = [
            (Class::File, record.iter().copied().chain(0..200).collect()),
            (Class::Binary, Vec::from_iter(0..=255)),
            (Class::Ir, Vec::from_iter((0..=255).rev())),
        ];
        let [host, binary, ir] = frames.map(|(class, plain)| package.add(class, &plain));
        let details = package.add(Class::Meta, br#"{"format":1,"variants":[]}"#);

        let cubin = |target| json!({ "kind": "cubin", "target": target, "toolkit": "12.0" });
        let hsaco = |target| json!({ "kind": "hsaco", "target": target, "version": 5 });
        let ptx = json!({ "kind": "ptx", "target": "sm_80", "isa": "8.0" });
        let groups = [
            ("cuda", vec![(cubin("sm_80"), binary), (cubin("sm_90"), binary), (ptx, ir)]),
            ("hip", vec![(hsaco("gfx90a"), binary), (hsaco("gfx942"), binary)]),
        ];
        let modules = groups.each_ref().map(|(api, parts)| {
            let variants = Value::from_iter(parts.iter().map(|it| json!({ "requirement": it.0 })));
            json!({ "api": api, "registered": true, "count": 1, "bytes": 9, "variants": variants })
        });
        let part = |(label, frame)| json!({ "labels": [label], "entries": 1, "details": details, "frames": [frame] });
        let groups =
            groups.map(|(_, it)| json!({ "parts": Vec::from_iter(it.into_iter().map(part)) }));
        let code = json!([{ "modules": modules, "groups": groups }]);

        let entry = |part, frame, at| json!({ "part": part, "spans": [[frame, at, 9]] });
        let digest = Digest::of(b"");
        let tree = json!({ "files": [
            { "path": "gemm-1.0.dist-info/RECORD", "size": 0, "digest": digest, "spans": [[host, 0, record.len()]] },
            { "path": "k.ptx", "size": 0, "digest": digest, "spans": [[ir, 1, 7]] },
            { "path": "lib.so", "size": 0, "digest": digest, "executable": true,
              "spans": [[host, 40, 9], [host, 60, 9]], "code": 0, "containers": [
                { "offset": 4, "size": 0, "group": 0,
                  "entries": [entry(0, binary, 0), entry(1, binary, 10), entry(2, ir, 0)] },
                { "offset": 55, "size": 0, "group": 1,
                  "entries": [entry(0, binary, 20), entry(1, binary, 30)],
                  "original": [[binary, 99, 80], [host, 5, 9], [binary, 0, 9]],
                  "bundle": { "ids": ["a", "b"], "hosts": ["h"], "alignment": 2 } },
            ] },
        ] });
        let tree = with_sizes(serde_json::from_value(tree).unwrap());
        let builds = json!([{
            "name": "gemm-1.0-py3-none-any.whl",
            "wheel": { "digest": digest, "size": 1, "requires": ["torch"] },
            "tree": package.add(Class::Meta, &tree.to_json()),
            "frames": [host, ir],
            "libraries": [{ "path": "lib.so", "code": 0 }],
        }]);
        package.release.library_code = serde_json::from_value(code).unwrap();
        package.release.builds = serde_json::from_value(builds).unwrap();
        package
    }
}

/// Makes each size the sum of its parts, which no fuzzer guesses.
pub(crate) fn with_sizes(mut tree: Tree) -> Tree {
    for file in &mut tree.files {
        file.size = Span::total(&file.spans);
        for container in &mut file.containers {
            container.size = match container.bundle {
                Some(_) => Span::total(&container.original),
                None => Span::total(container.entries.iter().flat_map(|it| &it.spans))
                    .saturating_add(16),
            };
            file.size = file.size.saturating_add(container.size);
        }
    }
    tree
}
