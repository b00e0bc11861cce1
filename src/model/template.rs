//! Templates with `${variable}` in them, as classes have for directories and for Secrets.

/// Replaces each variable, in one pass so that a value is never read as a template itself. `unclosed` is the error for
/// a `${` without its `}`.
pub fn expand<'a, E>(
    mut template: &str,
    value_of: impl Fn(&str) -> Result<&'a str, E>,
    unclosed: impl Fn() -> E,
) -> Result<String, E> {
    let mut text = String::new();
    while let Some((before, after)) = template.split_once("${") {
        let (variable, rest) = after.split_once('}').ok_or_else(&unclosed)?;
        text.extend([before, value_of(variable)?]);
        template = rest;
    }
    Ok(text + template)
}
