//! The rule by which a field path matches the names in a record: the exact nested names first, then
//! a flat dotted name, then another letter case. So `user.id` finds `{"user":{"id":1}}`,
//! `{"user.id":1}` and `{"User":{"ID":1}}`.
//!
//! Lookups in JSON records and Avro schemas take the first match in that order (`search`). Masks
//! and drops must leave no copy of a value behind, so they apply to all matches, and to some more
//! (`rest_covered`). The module also finds similar names, for "did you mean" hints.

/// Whether a comparison of names requires the same letter case.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Case {
    Same,
    Any,
}

impl Case {
    /// Both modes, in the order in which a lookup tries them.
    pub const ALL: [Self; 2] = [Self::Same, Self::Any];

    fn strip_prefix<'a>(self, name: &'a str, prefix: &str) -> Option<&'a str> {
        if self == Self::Same {
            return name.strip_prefix(prefix);
        }
        let mut rest = name.chars();
        let is_same = |own: char, wanted: char| match own.is_ascii() && wanted.is_ascii() {
            true => own.eq_ignore_ascii_case(&wanted),
            false => own.to_lowercase().eq(wanted.to_lowercase()),
        };
        let has_prefix =
            prefix.chars().all(|wanted| rest.next().is_some_and(|own| is_same(own, wanted)));
        has_prefix.then_some(rest.as_str())
    }
}

/// Whether a name in a path is the index of an array's item, as the `0` of `tags.0` is.
pub(crate) fn is_index(name: &str) -> bool {
    name.parse::<usize>().is_ok()
}

/// Returns a name as a field path spells it, with a backslash before each dot and backslash.
pub(crate) fn escaped(name: &str) -> String {
    name.replace('\\', "\\\\").replace('.', "\\.")
}

/// Whether two names differ at most in letter case.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    Case::Any.strip_prefix(one, other) == Some("")
}

/// Whether `path` is `outer` or lies within it, in any letter case.
pub(crate) fn is_within(path: &[String], outer: &[String]) -> bool {
    outer.is_empty() || rest_covered(&path.join("."), outer).is_some_and(<[String]>::is_empty)
}

/// How a member's name, which may have dots, matches a path.
enum Overlap<'p> {
    /// The name matches the start of the path, or all of it. The variant holds the rest of the
    /// path: the name `user` leaves `id` of the path `user.id`.
    Start(&'p [String]),
    /// The path ends before the name does, so the member is a flattened part of the field that the
    /// path names. For example, the member `"user.id"` lies below the path `user`. A lookup of
    /// `user` does not find such a member, but a mask of `user` covers it.
    Below,
}

/// Compares a member's name with `path`, one dotted part at a time. Returns `None` if a part
/// differs.
fn overlap<'p>(mut name: &str, path: &'p [String], case: Case) -> Option<Overlap<'p>> {
    for (index, part) in path.iter().enumerate() {
        name = case.strip_prefix(name, part)?;
        if name.is_empty() {
            return Some(Overlap::Start(&path[index + 1..]));
        }
        name = name.strip_prefix('.')?;
    }
    Some(Overlap::Below)
}

/// Returns the rest of `path` within a member called `name`, or `None` if the path does not lead
/// through that member. For the path `a.b.c`, the name `a.b` leaves `c`.
pub(crate) fn rest_after<'p>(name: &str, path: &'p [String], case: Case) -> Option<&'p [String]> {
    match overlap(name, path, case)? {
        Overlap::Start(rest) => Some(rest),
        Overlap::Below => None,
    }
}

/// Returns what a mask or a drop of `path` does to the member `name`. `None` means that the member
/// is unaffected. An empty path means that the whole member is masked or dropped. Any other path is
/// what to mask or drop within the member.
///
/// This matches more than `rest_after` does. Letter case is always ignored, the path `user` covers
/// the flat member `user.id`, and the path `items.pin` covers the flat member `items.0.pin`.
pub(crate) fn rest_covered<'p>(name: &str, path: &'p [String]) -> Option<&'p [String]> {
    let without_indexes = || {
        let parts = name.contains('.').then(|| name.split('.').filter(|part| !is_index(part)))?;
        overlap(&Vec::from_iter(parts).join("."), path, Case::Any)
    };
    match overlap(name, path, Case::Any).or_else(without_indexes)? {
        Overlap::Start(rest) => Some(rest),
        Overlap::Below => Some(&[]),
    }
}

/// Returns the position of the member through which `path` leads first, and the rest of the path.
pub(crate) fn first_step<'n, 'p>(
    names: impl Iterator<Item = &'n str>,
    path: &'p [String],
) -> Option<(usize, &'p [String])> {
    let members = Vec::from_iter(names.zip(0..));
    let step = |position, rest: &[String]| Some((position, &path[path.len() - rest.len()..]));
    Case::ALL.into_iter().find_map(|case| search(members.iter().copied(), path, case, step))
}

/// Calls `descend` with each member that matches the start of `path`, and the rest of the path.
/// Returns the first result. Nested names are tried before flat dotted names, and the last of a
/// repeated name first.
pub(crate) fn search<'n, Member, Found>(
    members: impl DoubleEndedIterator<Item = (&'n str, Member)> + Clone,
    path: &[String],
    case: Case,
    descend: impl Fn(Member, &[String]) -> Option<Found>,
) -> Option<Found> {
    (0..path.len()).rev().find_map(|rest_length| {
        members.clone().rev().find_map(|(name, member)| {
            let rest = rest_after(name, path, case).filter(|rest| rest.len() == rest_length)?;
            descend(member, rest)
        })
    })
}

/// Returns how similar two names or dotted paths are, from 0 to 1.
fn similarity(one: &str, other: &str) -> f64 {
    let last_name = |path: &str| path.rsplit('.').next().unwrap_or_default().to_lowercase();
    let whole = strsim::normalized_damerau_levenshtein(&one.to_lowercase(), &other.to_lowercase());
    // The right name at the wrong depth is a likely mistake too.
    whole.max(if last_name(one) == last_name(other) { 0.7 } else { 0.0 })
}

/// Whether two names are similar and differ by at most one edit, ignoring case and underscores.
pub(crate) fn is_likely_typo(one: &str, other: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace('_', "");
    similarity(one, other) >= 0.75
        && strsim::damerau_levenshtein(&letters(one), &letters(other)) <= 1
}

/// Returns the name in `known` that is most similar to `path`, if any is similar enough to suggest.
pub(crate) fn nearest(path: &str, known: impl IntoIterator<Item = String>) -> Option<String> {
    let scored = known.into_iter().map(|name| (similarity(path, &name), name));
    let best = scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, name)| name)
}
