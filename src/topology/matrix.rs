//! The link matrices of `nvidia-smi topo -m`, `npu-smi info -t topo` and `mx-smi topo -m`.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use crate::model::{Card, Link, LinkMatrix, MAX_CARDS};
use crate::text::{counted, pattern, quoted};
use crate::yaml::{self, Error};

/// A card's label, a cell, a NIC's label or an affinity. Wrapping fuses neighbours into one word.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:(?:GPU|NPU|PHY-ID)(?<card>[0-9]{1,3})",
        r"|(?<cell>NV[0-9]+|MX[0-9]*|HCCS_SW|HCCS|SIO|UB|ETH|PIX|PXB|PHB|NODE|SYS|SOC|NA|X)",
        r"|NIC[0-9]+|MLX[0-9]_[0-9]+|N/A|[0-9][0-9,-]*)",
    ))
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matrix {
    /// The number in each card's label. They may be sparse.
    ids: Vec<u32>,
    rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    cells: Vec<String>,
    numa: Option<u16>,
}

#[derive(Debug, PartialEq)]
enum Token {
    Card(u32),
    Cell(String),
    Other(String),
}

impl Token {
    fn word(&self) -> &str {
        match self {
            Self::Card(_) => "",
            Self::Cell(word) | Self::Other(word) => word,
        }
    }
}

/// The header or a card's row, with the lines that it wraps onto.
struct Line {
    number: u64,
    tokens: Vec<Token>,
}

impl Line {
    fn error(&self, message: String) -> Error {
        Error { place: Some((self.number, 1)), message }
    }
}

impl Matrix {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let lines = lines(&yaml::tidy(text).to_uppercase());
        let header = lines.split_first().filter(|(header, _)| !is_row(&header.tokens));
        let (header, rows) = header.ok_or_else(|| Error {
            place: lines.first().map(|row| (row.number, 1)),
            message: "found no header line with GPU0, NPU0 or Phy-ID0; paste the whole output of nvidia-smi topo -m, npu-smi info -t topo or mx-smi topo -m".into(),
        })?;
        let id = |token: &Token| if let Token::Card(id) = token { Some(*id) } else { None };
        let ids: Vec<u32> = header.tokens.iter().map_while(id).collect();
        if ids.len() > MAX_CARDS || !ids.is_sorted_by(|a, b| a < b) {
            return Err(header
                .error(format!("the header must list up to {MAX_CARDS} cards in rising order")));
        }
        if let Some(extra) = rows.get(ids.len()) {
            return Err(extra.error(format!(
                "the header has {}, but the table has more rows",
                counted(ids.len(), "card")
            )));
        }
        let columns = Columns::of(&header.tokens[ids.len()..]);
        let mut matrix = Self { ids, rows: Vec::new() };
        for position in 0..matrix.ids.len() {
            let id = matrix.ids[position];
            let line = rows.get(position).filter(|row| row.tokens[0] == Token::Card(id));
            let near = rows.get(position).or(rows.last()).unwrap_or(header);
            let line =
                line.ok_or_else(|| near.error(format!("the row of card {id} is missing")))?;
            let row = matrix.row(&line.tokens[1..], &columns);
            matrix.rows.push(row.map_err(|why| line.error(format!("card {id}: {why}")))?);
        }
        Ok(matrix)
    }

    /// The next row, checked against those before it.
    fn row(&self, tokens: &[Token], columns: &Columns) -> Result<Row, String> {
        let mut cells = Vec::new();
        for (column, other) in self.ids.iter().enumerate() {
            let cell = match tokens.get(column) {
                Some(Token::Cell(cell)) => cell.clone(),
                Some(Token::Other(word)) if word == "N/A" => "NA".into(),
                Some(Token::Other(word)) => {
                    return Err(format!(
                        "{} is not a kind of link, in the column of card {other}",
                        quoted(word)
                    ));
                }
                _ => return Err(format!("the row has {column} of its {} links", self.ids.len())),
            };
            match self.rows.get(column).map(|row| &row.cells[self.rows.len()]) {
                _ if (cell == "X") != (column == self.rows.len()) => {
                    return Err(format!(
                        "X belongs in its own column, but that of card {other} has {}",
                        quoted(&cell)
                    ));
                }
                Some(mirror) if *mirror != cell => {
                    return Err(format!(
                        "its link to card {other} is {}, but that card's row says {mirror}",
                        quoted(&cell)
                    ));
                }
                _ if matches!(&*cell, "X" | "NA" | "ETH") => {}
                _ => drop(cell.parse::<Link>()?),
            }
            cells.push(cell);
        }
        let rest = &tokens[cells.len()..];
        if !columns.has_nics && matches!(rest.first(), Some(Token::Cell(_))) {
            return Err("the row has more links than the header has cards".into());
        }
        Ok(Row { cells, numa: columns.numa(rest) })
    }

    pub fn cards(&self) -> usize {
        self.ids.len()
    }

    /// The NUMA node of the card at this position, if the matrix gives every card one.
    pub fn numa(&self, position: usize) -> Option<i32> {
        self.rows
            .iter()
            .all(|row| row.numa.is_some())
            .then(|| self.rows.get(position)?.numa)?
            .map(i32::from)
    }

    /// `cards` are as many as the matrix has, in index order.
    pub fn links(&self, cards: &[Card]) -> LinkMatrix {
        let split = (1..self.cards()).any(|card| self.numa(card) != self.numa(0));
        let link = |a: usize, b: usize| {
            let by_numa = Link::by_numa(&cards[a], &cards[b]);
            match self.rows[a].cells[b].parse::<Link>() {
                // Some hosts print one class for every pair, and only the NUMA column tells.
                Ok(link)
                    if split
                        && !link.is_direct()
                        && (link == Link::CROSS_NUMA || by_numa == Link::CROSS_NUMA) =>
                {
                    by_numa
                }
                link => link.unwrap_or(by_numa),
            }
        };
        let exact = LinkMatrix::from_fn(self.cards(), link);
        // Which units of a pool a pod gets is not ours to say, so only the worst link is certain.
        match exact
            .pairs()
            .map(|(.., link)| link)
            .min()
            .filter(|_| cards.iter().any(|card| card.pool.is_some()))
        {
            Some(worst) => LinkMatrix::from_fn(self.cards(), |_, _| worst),
            None => exact,
        }
    }
}

/// The header, if there is one, and the cards' rows.
fn lines(text: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut open = false;
    for (number, line) in (1..).zip(text.lines()) {
        let tokens = tokens(line.trim_start_matches(['>', '#', ' ']));
        let in_header = open && lines.len() == 1 && !is_row(&lines[0].tokens);
        let starts = match tokens.as_slice() {
            [] => continue,
            _ if is_row(&tokens) => true,
            [Token::Card(_)] | [Token::Card(_), Token::Card(_), ..] => lines.is_empty(),
            [Token::Card(_), Token::Other(next) | Token::Cell(next), ..] if lines.is_empty() => {
                ["CPU", "NODE", "NUMA", "NIC", "MLX"].iter().any(|start| next.starts_with(start))
            }
            // A row whose first link is misspelt.
            [Token::Card(_), ..] => {
                !lines.is_empty() && tokens.iter().any(|token| matches!(token, Token::Cell(_)))
            }
            _ => false,
        };
        let wraps = !line.contains(['=', ':'])
            && match &tokens[0] {
                Token::Other(word) => {
                    word == "N/A" || word.starts_with(|c: char| c.is_ascii_digit())
                }
                token => matches!(token, Token::Cell(_)),
            };
        open = starts || in_header || (open && wraps);
        match lines.last_mut() {
            _ if starts => lines.push(Line { number, tokens }),
            Some(line) if open => line.tokens.extend(tokens),
            _ => {}
        }
    }
    lines
}

fn is_row(tokens: &[Token]) -> bool {
    // The header of one MetaX card goes on with "Node Affinity".
    matches!(tokens, [Token::Card(_), Token::Cell(_), ..])
        && !tokens.contains(&Token::Other("AFFINITY".into()))
}

fn tokens(line: &str) -> Vec<Token> {
    let line = line.replace(", ", ",");
    let words = line
        .split(|c: char| c.is_whitespace() || c == '|' || c == '`')
        .filter(|word| !word.is_empty());
    words.flat_map(|word| pieces(word).unwrap_or_else(|| vec![Token::Other(word.into())])).collect()
}

fn pieces(mut word: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    // The first word of a heading may be fused to the last label.
    while !word.is_empty() && (word != "CPU" || tokens.is_empty()) {
        let found = PIECE.captures(word)?;
        tokens.push(match (found.name("card"), found.name("cell")) {
            (Some(id), _) => Token::Card(id.as_str().parse().ok()?),
            (_, Some(cell)) => Token::Cell(cell.as_str().into()),
            _ => Token::Other(found[0].into()),
        });
        word = &word[found[0].len()..];
    }
    tokens.extend((!word.is_empty()).then(|| Token::Other(word.into())));
    Some(tokens)
}

/// What the header has after its cards.
struct Columns {
    has_nics: bool,
    affinities: usize,
    /// Its place among the affinities.
    numa: Option<usize>,
}

impl Columns {
    fn of(tokens: &[Token]) -> Self {
        let words: Vec<&str> = tokens.iter().map(Token::word).collect();
        let headings =
            words.windows(2).filter(|pair| pair[1].starts_with("AFFINITY") || pair[1] == "ID");
        Self {
            has_nics: words.first().is_some_and(|word| !["CPU", "NUMA", "NODE"].contains(word)),
            affinities: headings.clone().count(),
            numa: headings.clone().position(|pair| {
                pair[1] != "ID" && (pair[0].ends_with("NUMA") || pair[0].ends_with("NODE"))
            }),
        }
    }

    /// With a value left empty, there is no telling which column the others are in.
    fn numa(&self, tokens: &[Token]) -> Option<u16> {
        let words: Vec<&str> = tokens
            .iter()
            .filter(|token| matches!(token, Token::Other(_)))
            .map(Token::word)
            .collect();
        // A list of CPUs may be wrapped in the middle.
        let values: Vec<_> =
            words.chunk_by(|a, b| a.ends_with(['-', ',']) || b.starts_with(['-', ','])).collect();
        values.get(self.numa?).filter(|_| values.len() == self.affinities)?.concat().parse().ok()
    }
}

/// Tidied, in a form that [`Matrix::parse`] reads back.
impl fmt::Display for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels: Vec<String> = self.ids.iter().map(|id| format!("GPU{id}")).collect();
        let columns =
            |cells: &[String]| cells.iter().map(|cell| format!("{cell:8}")).collect::<String>();
        // Not blank, since YAML takes a block's indentation from its first line.
        writeln!(f, "{:8}{}NUMA Affinity", "#", columns(&labels))?;
        for (label, row) in labels.iter().zip(&self.rows) {
            let numa = row.numa.map_or("N/A".into(), |numa| numa.to_string());
            writeln!(f, "{label:8}{}{numa}", columns(&row.cells))?;
        }
        Ok(())
    }
}

impl Serialize for Matrix {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Pair<'a> {
            a: usize,
            b: usize,
            r#type: &'a str,
        }
        #[derive(Serialize)]
        struct Listing<'a> {
            cards: usize,
            links: Vec<Pair<'a>>,
            numa: Vec<Option<u16>>,
            ids: &'a [u32],
        }

        let pairs = (0..self.cards()).flat_map(|a| (a + 1..self.cards()).map(move |b| (a, b)));
        let links = pairs.map(|(a, b)| Pair { a, b, r#type: &self.rows[a].cells[b] }).collect();
        let numa = self.rows.iter().map(|row| row.numa).collect();
        Listing { cards: self.cards(), links, numa, ids: &self.ids }.serialize(serializer)
    }
}
