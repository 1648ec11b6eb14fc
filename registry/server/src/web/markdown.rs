//! A publisher's README as HTML that can run nothing and load nothing.

use std::collections::HashMap;

use pulldown_cmark::{
    CodeBlockKind, CowStr, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd, html,
};

const SAFE_SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];
/// Keeps a README's anchors apart from the page's own.
const ANCHOR_PREFIX: &str = "readme-";

pub(super) fn render(markdown: &str) -> String {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut links = Links::default();
    let mut events: Vec<_> =
        Parser::new_ext(markdown, options).filter_map(|event| defuse(event, &mut links)).collect();
    name_headings(&mut events);
    let mut page = String::new();
    html::push_html(&mut page, events.into_iter());
    // The content security policy forbids inline styles. Only the renderer can have written a `<`.
    for cell in ["<th", "<td"] {
        page = page.replace(&format!("{cell} style=\"text-align: "), &format!("{cell} class=\""));
    }
    page
}

fn defuse<'a>(event: Event<'a>, links: &mut Links) -> Option<Event<'a>> {
    Some(match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
        }
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        // An image would tell its host who reads the page, so it becomes a link to itself.
        Event::Start(
            Tag::Link { link_type, dest_url, title, id }
            | Tag::Image { link_type, dest_url, title, id },
        ) => {
            let dest_url = links.open(link_type, dest_url)?;
            Event::Start(Tag::Link { link_type, dest_url, title, id })
        }
        Event::End(TagEnd::Link | TagEnd::Image) => {
            links.close().then_some(Event::End(TagEnd::Link))?
        }
        Event::End(TagEnd::Heading(level)) => Event::End(TagEnd::Heading(demoted(level))),
        other => other,
    })
}

/// The links and images that are open. A dropped one leaves only its text.
#[derive(Default)]
struct Links {
    depth: usize,
    kept_at: Option<usize>,
}

impl Links {
    fn open<'a>(&mut self, kind: LinkType, url: CowStr<'a>) -> Option<CowStr<'a>> {
        self.depth += 1;
        let url = safe_url(kind, url).filter(|_| self.kept_at.is_none())?;
        self.kept_at = Some(self.depth);
        Some(url)
    }

    fn close(&mut self) -> bool {
        let was_kept = self.kept_at.take_if(|depth| *depth == self.depth).is_some();
        self.depth = self.depth.saturating_sub(1);
        was_kept
    }
}

/// A relative link is dropped too: it names a file that the package does not ship.
fn safe_url(kind: LinkType, url: CowStr<'_>) -> Option<CowStr<'_>> {
    if let Some(anchor) = url.strip_prefix('#') {
        return Some(format!("#{ANCHOR_PREFIX}{}", anchor.to_lowercase()).into());
    }
    let starts_with =
        |scheme: &&str| url.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    // The renderer puts `mailto:` before an address.
    (kind == LinkType::Email || SAFE_SCHEMES.iter().any(starts_with)).then_some(url)
}

/// Gives each heading the anchor that code hosts do, so that tables of contents work.
fn name_headings(events: &mut [Event<'_>]) {
    let mut uses = HashMap::<String, usize>::new();
    let (mut start, mut slug) = (0, String::new());
    for index in 0..events.len() {
        match &events[index] {
            Event::Start(Tag::Heading { .. }) => (start, slug) = (index, String::new()),
            Event::Text(text) | Event::Code(text) => {
                let text = text.to_lowercase().replace(' ', "-");
                slug.extend(text.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)));
            }
            &Event::End(TagEnd::Heading(level)) => {
                let earlier = uses.entry(slug.clone()).or_default();
                let suffix = if *earlier == 0 { String::new() } else { format!("-{earlier}") };
                *earlier += 1;
                let id = Some(format!("{ANCHOR_PREFIX}{slug}{suffix}").into());
                let (classes, attrs) = Default::default();
                events[start] = Event::Start(Tag::Heading { level, id, classes, attrs });
            }
            _ => {}
        }
    }
}

/// The page's one `h1` is the package's name.
fn demoted(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 1).unwrap_or(HeadingLevel::H6)
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn raw_html_stays_text() {
        assert_eq!(
            render("<script>a()</script>\n\nb <img src=x onerror=c()>"),
            "<pre><code>&lt;script&gt;a()&lt;/script&gt;\n</code></pre>\n\
             <p>b &lt;img src=x onerror=c()&gt;</p>\n"
        );
    }

    #[test]
    fn only_web_and_mail_links_are_kept() {
        for url in ["javascript:a()", "JaVa&#115;cript:a()", "data:text/html,a", "//host", "a.md"] {
            assert_eq!(render(&format!("[text]({url})")), "<p>text</p>\n", "{url}");
        }
        assert_eq!(render("<javascript:a>"), "<p>javascript:a</p>\n");
        assert_eq!(render("[a](HTTP://b.test/\")"), "<p><a href=\"HTTP://b.test/%22\">a</a></p>\n");
        assert_eq!(render("<a@b.test>"), "<p><a href=\"mailto:a@b.test\">a@b.test</a></p>\n");
    }

    #[test]
    fn an_image_is_never_loaded() {
        let link = "<p><a href=\"https://a.test\">alt</a></p>\n";
        assert_eq!(render("![alt](https://a.test)"), link);
        assert_eq!(render("[![alt](https://b.test/badge.svg)](https://a.test)"), link);
    }

    #[test]
    fn anchors_and_alignment_work_under_the_policy() {
        let page = render("# Use `it`!\n# Use it\n[up](#Use-it)\n\n|a|\n|-:|\n|1|");
        for part in [
            "<h2 id=\"readme-use-it\">",
            "<h2 id=\"readme-use-it-1\">Use it</h2>",
            "href=\"#readme-use-it\"",
            "<td class=\"right\">",
        ] {
            assert!(page.contains(part), "{part} in {page}");
        }
    }
}
