"""The step that counts the English lines to which a tokenizer gives the same tokens as its base."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from pydantic import BaseModel

from tokenmill.checks.sample import TextSet
from tokenmill.core.text import counted
from tokenmill.corpus.shards import Shard
from tokenmill.execution.steps import BuildContext, Outcome, Step
from tokenmill.store import Artifact, Store
from tokenmill.store.records import FORMAT, Record
from tokenmill.tokenizer.stored import StoredTokenizer

MAX_LINES = 5000
_LINE = re.compile(r"^[^\S\n]*+\S.*(?=(\s{0,200}\S{0,30}))", re.MULTILINE)


class KeptIds(BaseModel):
    """How many English lines get the same tokens from a tokenizer as from its base."""

    tokenizer: str
    set: str | None
    """The name of the evaluation set, or None for the built-in, model-written sample."""
    lines: int
    """The number of lines that were compared."""
    same: int
    """The number of lines that get the same tokens."""
    share: float
    """The share of the lines that get the same tokens."""
    pattern_repaired: bool
    """Whether the split pattern was changed to keep combining marks in their words."""
    renumbered: bool
    """Whether the same tokens have other ids, which id_map.json gives."""

    def sentence(self) -> str:
        text = self.set or "a built-in, model-written sample"
        what = "tokens (renumbered as in id_map.json)" if self.renumbered else "ids"
        # Rounded down, so that it is 100% only if no line changed.
        share = self.same * 1000 // max(self.lines, 1) / 10
        lines = f"{self.same:,} of {counted(self.lines, 'line')}"
        return f"{share:g}% of English lines keep their {what}: {lines} of {text}"


@dataclass(frozen=True)
class KeptIdsStep(Step[KeptIds]):
    """Encodes English with a tokenizer and with its base, and compares the tokens."""

    kind = "kept-ids"
    group = "english"
    code_version = 2

    base: StoredTokenizer
    tokenizer: StoredTokenizer
    text: TextSet | None = None
    """The English text to encode, or None for the built-in sample."""

    @property
    def label(self) -> str:
        return f"{self.tokenizer.label} on {self.text.name if self.text else 'the sample'}"

    @property
    def _shards(self) -> Sequence[Shard]:
        return self.text.shards if self.text else ()

    @property
    def needs(self) -> Sequence[str]:
        shards = (version for shard in self._shards for version in shard.versions)
        return [self.base.version, self.tokenizer.version, *shards]

    def settings(self) -> Record:
        return {"holdout": self.text.holdout} if self.text else {}

    def inputs(self) -> object:
        return {
            "base": self.base.definition.sha256,
            "tokenizer": self.tokenizer.definition.sha256,
            "shards": [shard.content for shard in self._shards],
        }

    def build(self, context: BuildContext) -> Outcome:
        from tokenmill.engines.definition import encode_only
        from tokenmill.engines.encoded import as_texts
        from tokenmill.engines.reference import Reference

        lines = as_texts(list(islice(self._lines(context), MAX_LINES)))
        ids, tokens, splits = [], [], []
        for tokenizer in (self.base, self.tokenizer):
            definition = encode_only(context.store.read(tokenizer.definition))
            reference = Reference(definition)
            encoded = reference.encode(lines)
            ids.append([encoded[line].tolist() for line in range(len(lines))])
            names = {n: reference.piece(n) for n in set(encoded.ids.tolist())} | definition.added
            tokens.append([[names[number] for number in line] for line in ids[-1]])
            splits.append(definition.spec["pre_tokenizer"])
        same = [line for line in range(len(lines)) if tokens[0][line] == tokens[1][line]]
        statistics = {
            "lines": len(lines),
            "same": len(same),
            "share": len(same) / max(len(lines), 1),
            "pattern_repaired": splits[0] != splits[1],
            "renumbered": any(ids[0][line] != ids[1][line] for line in same),
        }
        (context.folder / "kept_ids.json").write_text(json.dumps({"format": FORMAT, **statistics}))
        return Outcome(statistics)

    def open(self, store: Store, artifact: Artifact) -> KeptIds:
        name = self.text.name if self.text else None
        return KeptIds(tokenizer=self.tokenizer.label, set=name, **artifact.statistics)

    def _lines(self, context: BuildContext) -> Iterator[str]:
        """Yield each line with the white space and the word after it. Patterns differ there."""
        batches = (b.texts.to_pylist() for b in self.text.documents(context)) if self.text else ()
        for text in chain.from_iterable(batches) if self.text else [_SAMPLE_TEXT]:
            yield from (line[0] + line[1] for line in _LINE.finditer(text))


# This English is model-written. A change to it needs a new `code_version` of `KeptIdsStep`.
_SAMPLE = """\
The council met on Tuesday to discuss whether the old bridge should be repaired or replaced.
Heavy rain closed three roads near Inverness, and trains were delayed by up to 40 minutes.
"I don't think we'll finish today," said Margaret, folding the map.
Researchers at the institute sequenced the genomes of 1,250 barley varieties.
The striker scored twice in the second half, and the match ended 3-1.
Preheat the oven to 180 °C, then whisk the eggs with the sugar until pale.
Mitochondria produce most of a cell's supply of adenosine triphosphate (ATP).
Shares fell 2.7% after the company cut its forecast for the fourth quarter.
She moved from Hyderabad to Toronto in 1998 and opened a small bookshop.
Please restart the router, wait thirty seconds, and try to connect again.
The treaty, signed in 1713, ended more than a decade of fighting.
Visitors to Kathmandu should carry cash, since many guesthouses don't take cards.
A glacier moves slowly downhill under its own weight.
He asked: “Why would anyone leave a lantern burning all night?”
The defendant's lawyer argued that the evidence had been obtained unlawfully.
Our flight to Nairobi leaves at 6:45 a.m. from Terminal 2.
Take one tablet twice a day with food, unless your doctor says otherwise.
The orchestra's new conductor chose Sibelius for her first concert.
Wheat, lentils and chickpeas were among the earliest domesticated crops.
It’s a long way to the lighthouse — about eleven miles along the cliffs.
def mean(values): return sum(values) / len(values)
The museum is closed on Mondays and on public holidays.
Prime numbers become rarer as they grow, but they never run out.
Unemployment in the region has stayed below 5 percent since March.
My grandmother kept bees, goats and a very stubborn donkey.
The telescope recorded faint infrared light from a galaxy billions of years old.
Could you send me the revised spreadsheet before Friday's meeting?
The Brahmaputra floods every monsoon, leaving fertile silt on the plains.
WARNING: DO NOT OPEN THE COVER WHILE THE MACHINE IS RUNNING.
The novel follows three sisters through a hard winter in Saskatchewan.
Lithium-ion batteries lose capacity faster when they are stored fully charged.
Tickets cost $12.50 for adults and $6 for children under twelve.
Nobody knows who carved the stones, or why they face the sunrise.
The committee recommended stricter limits on nitrogen fertiliser.
lol that was honestly the best pizza i've had all year
Dr. Okafor has studied malaria in the Niger Delta for twenty years.
To reset your password, open Settings > Account > Security.
The volcano last erupted in 1907, burying two villages in ash.
Photosynthesis turns carbon dioxide and water into glucose and oxygen.
We stopped at a café near the harbour and watched the ferries come in.
The bill passed the Senate by 61 votes to 38.
Cricket is played in Mumbai's parks from dawn until the light fails.
An adjective describes a noun; an adverb usually describes a verb.
The tenant shall give the landlord not less than two months' written notice.
Wolves returned to the valley after an absence of nearly a century.
Version 4.2.1 fixes a memory leak in the image decoder.
The children built a raft out of barrels, planks and too little rope.
Archaeologists found pottery, bronze pins and charred grain beneath the floor.
Inflation erodes savings when interest rates fail to keep pace.
What is the difference between a violin and a viola?
The hospital opened a new wing for paediatric cardiology last spring.
Winds of up to 120 km/h are expected along the coast overnight.
He apologised, somewhat unconvincingly, and left by the side door.
The Mughal emperors built gardens in Agra, Lahore and Srinagar.
SELECT name, total FROM orders WHERE total > 100 ORDER BY name;
A good night's sleep improves memory, mood and concentration.
The startup raised £3 million to recycle polyester clothing.
Turn left at the pharmacy, and the station is straight ahead.
Octopuses can change both the colour and the texture of their skin.
Her thesis examined how migration reshaped the dialects of northern England.
The election was postponed because ballot papers had not reached the islands.
Mix one part cement with three parts sand, and add water gradually.
Thanks for your patience; we're looking into the problem now.
The spacecraft will reach Jupiter in 2031, after passing Venus once.
Medieval scribes often complained in the margins about cold fingers.
Chapter 7: Thermodynamics and the Arrow of Time
The goalkeeper, who is only nineteen, saved two penalties.
Antibiotics have no effect on viruses such as influenza.
They argued about the inheritance for years… and then the house burned down.
Coral reefs shelter about a quarter of all marine species.
You can't step into the same river twice, or so the philosopher claimed.
The documentary was filmed in Patagonia over eighteen months.
Fill in sections (a) to (d), and sign at the bottom of page 3.
Electric buses now serve most routes in the city centre.
The hypotenuse is the longest side of a right-angled triangle.
Grandpa's watch stopped at ten past four and was never wound again.
Farmers in Punjab are trying varieties of rice that need less water.
The jury deliberated for nine hours before reaching a verdict.
Use a strong passphrase, and never share it by e-mail.
A thin mist lay over the marsh, and somewhere a curlew called.
The Renaissance began in Florence and spread gradually northwards.
Customers who ordered before 15 November will receive a full refund.
Neural networks learn by adjusting millions of numerical weights.
The U.N. appealed for tents, blankets and clean drinking water.
Is there a vegetarian option, or should I just order the soup?
The marathon route crosses five bridges and finishes in the park.
Earthquakes occur where tectonic plates grind past one another.
She plays the sitar, the cello and, when pressed, the accordion.
Quarterly revenue rose to 4.8 billion, driven by overseas sales.
The library's manuscripts are being photographed and put online.
Keep your knees slightly bent and your back straight as you lift.
The ambassador declined to comment on the negotiations.
Penguins huddle together to survive the Antarctic winter.
Yesterday I finally fixed the leaking tap in the upstairs bathroom!
The festival features puppetry, street theatre and fireworks.
Stainless steel contains at least 10.5% chromium.
If the parcel hasn't arrived by Thursday, let us know.
The railway reached Darjeeling in 1881, climbing in loops and zigzags.
Teachers say that smaller classes matter more than new equipment.
And so, with the harvest in and the barns full, the village slept.
""".splitlines()
_SAMPLE_TEXT = "\n\n".join("\n".join(_SAMPLE[n : n + 3]) for n in range(0, len(_SAMPLE), 3))
