//! From a module's text to a [`Program`]: declarations, scopes, labels and calls.

use std::collections::HashMap;

use super::Outcome;
use super::decode::{Argument, decode};
use super::memory::{LOCAL, PARAMETERS};
use super::program::{Action, Instruction, Operand, Program};
use super::tokens::Tokens;
use super::types::Type;

impl Program {
    /// Reads the kernel `name`, and all that it calls.
    pub fn compile(ptx: &str, name: &str) -> Outcome<Self> {
        let lines = ptx.match_indices('\n').map(|(at, _)| at).collect();
        let program = Program { max_threads: 1024, ..Program::default() };
        let mut compiler = Compiler { ptx, lines, program, scopes: vec![Scope::default()] };
        compiler.entry(name).map(|()| compiler.program)
    }
}

struct Compiler<'a> {
    ptx: &'a str,
    /// Where each line ends.
    lines: Vec<usize>,
    program: Program,
    scopes: Vec<Scope<'a>>,
}

/// The names between two braces. What they stand for is used again once the scope has closed.
#[derive(Default)]
struct Scope<'a> {
    /// `%r<9>` is kept as `%r` and its first register.
    names: HashMap<&'a str, Operand>,
    registers: usize,
    local_bytes: u64,
}

/// A declaration such as `.param .align 8 .b8 name[96]`.
struct Variable<'a> {
    name: &'a str,
    align: u64,
    bytes: u64,
}

impl<'a> Variable<'a> {
    fn read(tokens: &mut Tokens<'a>) -> Outcome<Self> {
        let (mut align, mut bytes) = (1, 0);
        while let Some(word) = tokens.peek().strip_prefix('.') {
            tokens.take();
            match Type::parse(word) {
                Some(ty) => bytes = ty.bytes(),
                None if word == "align" => align = tokens.number()?,
                None => {}
            }
        }
        let (name, align) = (tokens.take(), align.max(bytes));
        if tokens.eat("[") {
            bytes *= tokens.list("]", Tokens::number)?.iter().product::<u64>();
        }
        Ok(Self { name, align, bytes })
    }

    /// Puts it at the end of a memory, and gives its address.
    fn place(&self, end: &mut u64) -> u64 {
        let start = end.next_multiple_of(self.align);
        *end = start + self.bytes;
        start
    }
}

impl<'a> Compiler<'a> {
    fn entry(&mut self, name: &str) -> Outcome {
        // PTX's name for a result that nobody wants.
        self.declare_registers(&mut Tokens("_"))?;
        for line in self.ptx.lines().filter(|line| line.starts_with(".extern .shared")) {
            self.name(Variable::read(&mut Tokens(line))?.name, Operand::DynamicShared);
        }
        let (_, text) = self.ptx.split_once(&format!(".entry {name}(")).ok_or("no such kernel")?;
        let (mut tokens, mut end) = (Tokens(text), 0);
        for parameter in tokens.list(")", Variable::read)? {
            let start = parameter.place(&mut end);
            self.program.parameters.push(start);
            self.name(parameter.name, Operand::Constant(PARAMETERS + start));
        }
        self.body(tokens)?;
        self.emit(tokens, None, Action::Exit);
        Ok(())
    }

    /// Compiles a function's body, from the end of its parameters. `ret` goes to the end of it.
    fn body(&mut self, mut tokens: Tokens<'a>) -> Outcome {
        while tokens.peek() != "{" {
            if tokens.take() == ".maxntid" {
                self.program.max_threads = tokens.number()? as u32;
            }
        }
        let (depth, mut labels) = (self.scopes.len(), HashMap::new());
        loop {
            let line = self.line(tokens);
            self.statement(&mut tokens, &mut labels)
                .map_err(|why| format!("line {line}: {why}"))?;
            if self.scopes.len() == depth {
                let end = self.label(&mut labels, "ret");
                self.program.labels[end] = self.program.instructions.len();
                return Ok(());
            }
        }
    }

    fn statement(&mut self, tokens: &mut Tokens<'a>, labels: &mut Labels<'a>) -> Outcome {
        let start = *tokens;
        match tokens.take() {
            "{" => self.open(),
            "}" => _ = self.scopes.pop(),
            ".pragma" => while !matches!(tokens.take(), ";" | "") {},
            ".reg" => {
                tokens.take();
                tokens.list(";", |tokens| self.declare_registers(tokens))?;
            }
            space @ (".param" | ".local" | ".shared") => {
                let variable = Variable::read(tokens)?;
                let address = match space {
                    ".shared" => variable.place(&mut self.program.static_shared_bytes),
                    _ => LOCAL + variable.place(&mut self.scope().local_bytes),
                };
                self.program.local_bytes = self.scope().local_bytes.max(self.program.local_bytes);
                self.name(variable.name, Operand::Constant(address));
                tokens.expect(";")?;
            }
            name if tokens.eat(":") => {
                let label = self.label(labels, name);
                self.program.labels[label] = self.program.instructions.len();
            }
            "call" | "call.uni" => self.call(tokens)?,
            _ => {
                *tokens = start;
                self.instruction(tokens, labels)?;
            }
        }
        Ok(())
    }

    fn declare_registers(&mut self, tokens: &mut Tokens<'a>) -> Outcome {
        let (name, first) = (tokens.take(), self.scope().registers);
        let counts = if tokens.eat("<") { tokens.list(">", Tokens::number)? } else { vec![] };
        self.scope().registers += counts.iter().product::<u64>() as usize;
        self.program.registers = self.scope().registers.max(self.program.registers);
        self.name(name, Operand::Register(first));
        Ok(())
    }

    /// Inlines a call. The callee's parameters become other names for the caller's.
    fn call(&mut self, tokens: &mut Tokens<'a>) -> Outcome {
        let mut passed = Vec::new();
        if tokens.eat("(") {
            passed = tokens.list(")", |tokens| self.operand(tokens))?;
            tokens.expect(",")?;
        }
        let name = tokens.take();
        if tokens.eat(",") && tokens.eat("(") {
            passed.extend(tokens.list(")", |tokens| self.operand(tokens))?);
        }
        tokens.expect(";")?;

        let heads = self.ptx.match_indices(".func").map(|(at, word)| &self.ptx[at + word.len()..]);
        let mut definitions = heads.filter_map(|head| definition(Tokens(head), name));
        let (parameters, body) = definitions.next().ok_or(format!("{name} has no body"))?;
        self.open();
        self.scope().names.extend(parameters.iter().map(|variable| variable.name).zip(passed));
        self.body(body)?;
        self.scopes.pop();
        Ok(())
    }

    fn instruction(&mut self, tokens: &mut Tokens<'a>, labels: &mut Labels<'a>) -> Outcome {
        let mut guard = None;
        if tokens.eat("@") {
            let wanted = !tokens.eat("!");
            let Operand::Register(predicate) = self.operand(tokens)? else {
                return Err("a guard is not a register".into());
            };
            guard = Some((predicate, wanted));
        }
        let action = match tokens.take() {
            opcode @ ("bra" | "bra.uni" | "ret") => {
                let target = tokens.list(";", |tokens| Ok(tokens.take()))?.pop();
                Action::Branch { label: self.label(labels, target.unwrap_or(opcode)) }
            }
            opcode => {
                let arguments = tokens.list(";", |tokens| self.argument(tokens))?;
                decode(opcode, &arguments).ok_or(format!("this form of `{opcode}` is unknown"))?
            }
        };
        self.emit(*tokens, guard, action);
        Ok(())
    }

    fn argument(&self, tokens: &mut Tokens<'a>) -> Outcome<Argument> {
        if tokens.eat("{") {
            return tokens.list("}", |tokens| self.operand(tokens)).map(Argument::Several);
        }
        if tokens.eat("[") {
            let base = self.operand(tokens)?;
            let offset = if tokens.eat("+") { tokens.number()? } else { 0 };
            return tokens.expect("]").map(|()| Argument::Address(base, offset));
        }
        let first = self.operand(tokens)?;
        Ok(match tokens.eat("|") {
            true => Argument::Several(vec![first, self.operand(tokens)?]),
            false => Argument::One(first),
        })
    }

    fn operand(&self, tokens: &mut Tokens<'a>) -> Outcome<Operand> {
        if tokens.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return tokens.number().map(Operand::Constant);
        }
        let name = tokens.take();
        let find = |name| self.scopes.iter().rev().find_map(|scope| scope.names.get(name).copied());
        let numbered = || {
            let family = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let Operand::Register(first) = find(family)? else { return None };
            Some(Operand::Register(first + name[family.len()..].parse::<usize>().ok()?))
        };
        let found = find(name).or_else(numbered).or_else(|| special_register(name));
        found.ok_or_else(|| format!("`{name}` is not declared"))
    }

    fn open(&mut self) {
        let Scope { registers, local_bytes, .. } = *self.scope();
        self.scopes.push(Scope { names: HashMap::new(), registers, local_bytes });
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("the module's scope never closes")
    }

    fn name(&mut self, name: &'a str, operand: Operand) {
        self.scope().names.insert(name, operand);
    }

    fn label(&mut self, labels: &mut Labels<'a>, name: &'a str) -> usize {
        *labels.entry(name).or_insert_with(|| {
            self.program.labels.push(usize::MAX);
            self.program.labels.len() - 1
        })
    }

    fn line(&self, rest: Tokens) -> usize {
        1 + self.lines.partition_point(|&end| end < self.ptx.len() - rest.0.len())
    }

    fn emit(&mut self, rest: Tokens, guard: Option<(usize, bool)>, action: Action) {
        self.program.instructions.push(Instruction { guard, action, line: self.line(rest) });
    }
}

/// The labels of one function's body.
type Labels<'a> = HashMap<&'a str, usize>;

/// The result, the parameters and the body that follow `.func`, if this defines `name`.
fn definition<'a>(mut tokens: Tokens<'a>, name: &str) -> Option<(Vec<Variable<'a>>, Tokens<'a>)> {
    let variables = |tokens: &mut Tokens<'a>| match tokens.eat("(") {
        true => tokens.list(")", Variable::read).ok(),
        false => Some(Vec::new()),
    };
    let mut all = variables(&mut tokens)?;
    tokens.expect(name).ok()?;
    all.extend(variables(&mut tokens)?);
    tokens.eat(".noreturn");
    (tokens.peek() == "{").then_some((all, tokens))
}

fn special_register(name: &str) -> Option<Operand> {
    if ["%globaltimer", "%clock", "%clock64"].contains(&name) {
        return Some(Operand::Nanoseconds);
    }
    let (name, axis) = name.split_once('.')?;
    let which = ["%tid", "%ntid", "%ctaid", "%nctaid"].iter().position(|&known| known == name)?;
    Some(Operand::Place(which, "xyz".find(axis)?))
}
