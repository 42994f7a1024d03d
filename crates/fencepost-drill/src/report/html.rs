//! Markup in which text stays text.

use std::fmt::Display;

use fencepost_core::printable;

/// Made by [`html!`], and so safe to put in a page.
#[derive(Default)]
pub(super) struct Html(pub(super) String);

/// Like `format!`, but escapes every argument that is not [`Html`]. Quote attributes.
macro_rules! html {
    ($template:literal $(, $part:expr)* $(,)?) => {
        // Under `concat!`, a template cannot capture a variable, which would go unescaped.
        $crate::report::html::Html(format!(
            concat!($template)
            $(, $crate::report::html::Part::markup(&$part))*
        ))
    };
}
pub(super) use html;

pub(super) trait Part {
    fn markup(&self) -> String;
}

impl Part for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: Display> Part for T {
    fn markup(&self) -> String {
        let lines: Vec<_> = self.to_string().split('\n').map(printable).collect();
        lines
            .join("\n")
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;")
            .replace('\'', "&#39;")
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// Nothing, for `None`.
pub(super) fn maybe(part: Option<Html>) -> Html {
    part.unwrap_or_default()
}

/// One entry of a `<dl>`.
pub(super) fn term(name: &str, value: impl Display) -> Html {
    html!("<div><dt>{}</dt><dd>{}</dd></div>", name, value)
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_escaped_once_and_markup_never() {
        let inner = html!("<b title=\"{}\">{}</b>", "\"'", "<i>&lt;\u{202e}\0\n");
        assert_eq!(
            html!("<p>{}</p>", inner).0,
            "<p><b title=\"&quot;&#39;\">&lt;i&gt;&amp;lt;\\u{202e}\\u{0}\n</b></p>"
        );
    }
}
