//! Hive's clauses at places where `sqlparser` asks no dialect. Their tokens become those of an equal
//! clause that it knows, and keep their positions.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub(super) fn respell_clauses(tokens: &mut Vec<TokenWithSpan>) {
    // From the end, since whether a lateral view is followed by a join depends on the next view.
    for at in (0..tokens.len()).rev() {
        match keyword(tokens, at) {
            Keyword::OVER => window_order(tokens, at + 1),
            Keyword::LATERAL if keyword(tokens, at + 1) == Keyword::VIEW => {
                view_as_join(tokens, at);
            }
            _ => {}
        }
    }
}

fn keyword(tokens: &[TokenWithSpan], at: usize) -> Keyword {
    match tokens.get(at).map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// The tokens directly within the parenthesis that opens at `open`, and then the one that closes it.
fn within(tokens: &[TokenWithSpan], open: usize) -> Vec<usize> {
    let (mut depth, mut found) = (0, Vec::new());
    for (at, token) in tokens.iter().enumerate().skip(open) {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        found.extend((depth <= 1).then_some(at));
        if depth <= 0 {
            break;
        }
    }
    found
}

/// In a window, DISTRIBUTE BY is PARTITION BY, and SORT BY is ORDER BY.
fn window_order(tokens: &mut [TokenWithSpan], open: usize) {
    for at in within(tokens, open) {
        tokens[at].token = match (keyword(tokens, at), keyword(tokens, at + 1)) {
            (Keyword::DISTRIBUTE, Keyword::BY) => Token::make_keyword("PARTITION"),
            (Keyword::SORT, Keyword::BY) => Token::make_keyword("ORDER"),
            _ => continue,
        };
    }
}

/// `sqlparser` takes a lateral view only at the end of a FROM that follows its SELECT. Elsewhere,
/// `LATERAL VIEW [OUTER] f(x) v AS a, b` is `CROSS | OUTER APPLY f(x) v (a, b)`.
fn view_as_join(tokens: &mut Vec<TokenWithSpan>, start: usize) -> Option<()> {
    use Keyword::*;
    let is_outer = keyword(tokens, start + 2) == OUTER;
    let function = start + 2 + usize::from(is_outer);
    let names = within(tokens, function + 1).last()? + 2;
    let mut end = names;
    if keyword(tokens, names) == AS {
        end += 2;
        while tokens.get(end)?.token == Token::Comma {
            end += 2;
        }
    }
    let goes_on = [JOIN, INNER, LEFT, RIGHT, FULL, CROSS, OUTER, SELECT];
    let leads_inserts =
        || keyword(tokens, end) == INSERT && (0..start).all(|at| keyword(tokens, at) != INSERT);
    (goes_on.contains(&keyword(tokens, end)) || leads_inserts()).then_some(())?;
    if end > names {
        tokens[names].token = Token::LParen;
        tokens.insert(end, TokenWithSpan::new(Token::RParen, tokens[end].span));
    }
    tokens[start].token = Token::make_keyword(if is_outer { "OUTER" } else { "CROSS" });
    tokens[start + 1].token = Token::make_keyword("APPLY");
    tokens.drain(start + 2..function);
    Some(())
}
