//! Long lists, a page at a time.

pub(super) struct Paged<T> {
    pub(super) items: Vec<T>,
    /// Starts at 1.
    pub(super) number: usize,
    pub(super) pages: usize,
    pub(super) total: usize,
}

impl<T> Paged<T> {
    /// The page nearest to the one asked for.
    pub(super) fn new(all: Vec<T>, page_size: usize, asked: &str) -> Self {
        let total = all.len();
        let pages = total.div_ceil(page_size).max(1);
        let number = asked.parse().unwrap_or(1).clamp(1, pages);
        let items = all.into_iter().skip((number - 1) * page_size).take(page_size).collect();
        Self { items, number, pages, total }
    }
}

#[cfg(test)]
mod tests {
    use super::Paged;

    #[test]
    fn any_page_number_gives_a_page() {
        for (asked, first) in [("", 0), ("0", 0), ("-1", 0), ("2", 2), ("18446744073709551615", 4)]
        {
            assert_eq!(Paged::new((0..5).collect(), 2, asked).items[0], first, "{asked}");
        }
        assert_eq!(Paged::<u8>::new(Vec::new(), 2, "7").number, 1);
    }
}
