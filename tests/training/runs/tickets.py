"""A synthetic export of tickets in 8 unbalanced classes."""

import csv
import random

# A class's share of the tickets, and the phrases that give it away.
CLASSES = {
    "Billing": (36, "charged twice|invoice is wrong|unexpected fee|card was debited"),
    "Login": (22, "password rejected|account is locked|cannot sign in|no verification code"),
    "Shipping": (15, "parcel never arrived|tracking is stuck|courier lost it|delivery is late"),
    "Returns": (10, "send it back|return label|exchange the size|want a refund"),
    "Crash": (7, "app crashes|screen freezes|keeps restarting|fatal error"),
    "Feature request": (5, "please add|dark mode|would love an option|export to calendar"),
    "Privacy": (3, "delete my data|stop profiling|consent withdrawn|personal records"),
    "Sales": (2, "volume discount|price quote|enterprise plan|reseller terms"),
}
FILLER = (
    "Hello there.|Hi team,|Thanks in advance!|I wrote last week too.|It's been like this since Monday.|"
    "Could someone look at it?|I've been a customer for years.|Sorry to bother you.|Kind regards|Any news?"
)


def write_tickets(path, count, seed):
    draw, rows = random.Random(seed), []
    for number in range(count):
        (label,) = draw.choices(list(CLASSES), [share for share, _ in CLASSES.values()])
        cue = draw.choice(CLASSES[label][1].split("|"))
        sentences = draw.sample(FILLER.split("|"), draw.randint(2, 4))
        sentences.insert(draw.randint(0, len(sentences)), f"{cue}.")
        rows.append({"Ticket ID": f"T-{number}", "Description": " ".join(sentences), "Category": label})
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return rows
