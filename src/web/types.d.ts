// What the page reads of the JSON API, which docs/page.md describes.

type Health = "healthy" | "degraded" | "unavailable";

interface Share {
  memoryMiB: number;
  cores: number;
  slots: number;
}

interface Summary {
  time: string;
  models: ModelTotal[];
  nodes: NodeLine[];
}

interface ModelTotal {
  vendor: string;
  model: string;
  nodes: number;
  cards: number;
  idle: number;
  unavailable: number;
  room: Record<string, number>;
}

interface NodeLine {
  name: string;
  model: string | null;
  groups: string[];
  cards: number;
  used: number;
  health: Health;
  closed: string | null;
  cordoned: boolean;
}

interface NodeView {
  name: string;
  trouble: string | null;
  cordoned: boolean;
  groups: { level: string; name: string }[];
  cards: Card[];
  links: Link[];
  faults: { source: string; faults: Fault[] }[];
}

interface Card {
  id: string;
  index: number;
  pool: string | null;
  model: string;
  numa: number;
  outage: string | null;
  health: Health;
  capacity: Share;
  used: Share;
  pods: (Share & { namespace: string; name: string; stage: string })[];
}

interface Link {
  a: number;
  b: number;
  path: string;
  lanes: number;
}

interface Fault {
  code: string;
  level: string;
  description: string | null;
  place: string;
}

interface Backlog {
  total: number;
  pods: Waiter[];
}

interface Waiter {
  namespace: string;
  name: string;
  created: string | null;
  asks: string;
}

interface Explanation {
  summary: string;
  best: Candidate[];
  refusals: { message: string; detail: string | null; nodes: string[] }[];
  remedies: { change: string }[];
  makeRoom: { summary: string }[];
  notes: string[];
  notEvaluated: string[];
}

interface Candidate {
  node: string;
  score: number;
  containers: { pooled: boolean; cards: { index: number }[]; ring: string | null }[];
  terms: { name: string; value: number; weight: number }[];
}

interface Decision {
  time: string;
  namespace: string;
  name: string;
  outcome: string;
  message: string;
  count: number;
}

interface Config {
  policies: Record<string, { weights: Record<string, number>; cards: string }>;
  topology: string | null;
  invalid: Record<string, string>;
}
