//! PTX as a stream of words and punctuation marks.

use super::Outcome;

/// The part of a module's text that is still to be read.
#[derive(Clone, Copy)]
pub struct Tokens<'a>(pub &'a str);

impl<'a> Tokens<'a> {
    /// Takes the next token, which is empty at the end of the text.
    pub fn take(&mut self) -> &'a str {
        let mut text = self.0.trim_start();
        while text.starts_with("//") {
            text = text.split_once('\n').unwrap_or_default().1.trim_start();
        }
        // One colon ends a label, and two are part of a word.
        let doubled = |at: usize| text[at..].starts_with("::") || text[..=at].ends_with("::");
        let ends_word = |&(at, c): &(usize, char)| {
            !(c.is_ascii_alphanumeric() || "_$%.".contains(c) || c == ':' && doubled(at))
        };
        let length = text.char_indices().find(ends_word).map_or(text.len(), |(at, _)| at.max(1));
        let token;
        (token, self.0) = text.split_at(length);
        token
    }

    pub fn peek(mut self) -> &'a str {
        self.take()
    }

    /// Takes `token` if it is next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && !self.take().is_empty()
    }

    pub fn expect(&mut self, token: &str) -> Outcome {
        match self.take() {
            found if found == token => Ok(()),
            found => Err(format!("expected `{token}`, not `{found}`")),
        }
    }

    /// Takes an integer, or a float as its bits.
    pub fn number(&mut self) -> Outcome<u64> {
        if self.eat("-") {
            return self.number().map(u64::wrapping_neg);
        }
        let token = self.take().trim_end_matches('U');
        let number = match token.split_at_checked(2) {
            Some(("0x" | "0f" | "0d", digits)) => u64::from_str_radix(digits, 16),
            _ => token.parse(),
        };
        number.map_err(|_| format!("`{token}` is not a number"))
    }

    /// Takes items that commas separate, and then `end`.
    pub fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Outcome<T>,
    ) -> Outcome<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
