//! The manual's pages, and what holds for all of them.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use super::setup::assert_valid_settings;
use crate::support::repository;

pub struct Page {
    pub path: PathBuf,
    text: String,
}

pub struct Block {
    pub language: String,
    pub text: String,
}

impl Page {
    pub fn at(path: impl AsRef<Path>) -> Self {
        let path = repository().join(path);
        Self { text: std::fs::read_to_string(&path).unwrap(), path }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let dirs = [repository().to_owned(), repository().join("docs")];
        let files = dirs.into_iter().flat_map(|dir| std::fs::read_dir(dir).unwrap().flatten());
        files.map(|file| file.path()).filter(|path| is_markdown(path)).map(Self::at)
    }

    /// Every element, with the text that it holds.
    fn elements(&self) -> Vec<(Tag<'_>, String)> {
        let (mut open, mut closed) = (Vec::new(), Vec::new());
        for event in Parser::new_ext(&self.text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(tag) => open.push((tag, String::new())),
                Event::Text(text) | Event::Code(text) => {
                    open.iter_mut().for_each(|(_, held)| held.push_str(&text));
                }
                Event::End(_) => closed.extend(open.pop()),
                _ => {}
            }
        }
        closed
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.elements().into_iter().filter_map(|(tag, text)| match tag {
            Tag::CodeBlock(CodeBlockKind::Fenced(language)) => {
                Some(Block { language: language.into_string(), text })
            }
            _ => None,
        })
    }

    pub fn code_spans(&self) -> impl Iterator<Item = String> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES).filter_map(|event| match event {
            Event::Code(span) => Some(span.into_string()),
            _ => None,
        })
    }

    fn links(&self) -> impl Iterator<Item = String> {
        self.elements().into_iter().filter_map(|(tag, _)| match tag {
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => Some(dest_url.to_string()),
            _ => None,
        })
    }

    fn has_anchor(&self, wanted: &str) -> bool {
        let mut elements = self.elements().into_iter();
        elements.any(|(tag, text)| matches!(tag, Tag::Heading { .. }) && anchor(&text) == wanted)
    }
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// As GitHub derives it from a heading.
pub fn anchor(heading: &str) -> String {
    let kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    heading.to_lowercase().replace(' ', "-").chars().filter(kept).collect()
}

#[test]
fn every_link_resolves_and_every_page_is_linked_from_the_readme() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links().filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((&link, ""));
            let file =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !file.exists() || !part.is_empty() && !Page::at(file).has_anchor(part) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");

    let readme = Page::at("README.md");
    let linked: Vec<_> = readme.links().map(|link| repository().join(link)).collect();
    for page in Page::all().filter(|page| page.path.starts_with(repository().join("docs"))) {
        assert!(linked.contains(&page.path), "README.md does not name {}", page.path.display());
    }
}

#[test]
fn all_settings_that_are_shown_are_valid() {
    let user = super::newcomer("tofu");
    let blocks = Page::all().flat_map(|page| page.blocks().collect::<Vec<_>>());
    let shown: Vec<_> = blocks.filter(|block| block.language == "toml").collect();
    assert!(!shown.is_empty());
    shown.iter().for_each(|block| assert_valid_settings(&user, &block.text));
}
