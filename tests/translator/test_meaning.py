"""Only the model may change numbers, terms and wording. All sentences here are model-written."""

import json
import re
from pathlib import Path

import pytest
from translator.fake_engine import FakeEngine

from tf_transformer import Translator
from tf_transformer.application.protection import Glossary, inflection, numbers
from tf_transformer.application.translation.job import Job
from tf_transformer.engines.engine import Hypothesis, Languages

ANSWERS = Path(__file__).with_name("right_answers.jsonl").read_bytes().splitlines()


def translated(line, model, languages="en-de", **options):
    engine = FakeEngine(model, languages=languages.split("-"))
    return Translator.from_engine(engine).hypotheses([line], **options)[0][0]


@pytest.mark.parametrize("case", [*map(json.loads, ANSWERS)], ids=lambda case: case["source"])
def test_a_right_answer_is_not_spoiled(case):
    def model(source):
        """It gives one answer to every question, but copies a term that it is handed."""
        is_handed = any(term in source for term in case.get("glossary", {}).values())
        return case["right"] if is_handed else case.get("model", case["right"])

    best = translated(case["source"], model, case["langs"], glossary=case.get("glossary"))
    assert best.text == case["right"]
    assert len(best.warnings) == ("24/7" in case["source"])  # No table explains an idiom.


@pytest.mark.parametrize(
    ("languages", "source", "right", "wrong"),
    [
        ("en-de", "7 dogs", ["7.", "sieben", "der siebte", "٧"], ["77", "7,5", "siebzehn"]),
        ("en-de", "3 dogs", ["drei", "dreijährig"], ["dreizehn", "dreihundert", "15"]),
        ("en-de", "5 men and 5 women", ["5 und fünf"], ["5 Männer und Frauen"]),
        ("en-de", "13.7", ["13,7", "13.7", "13,70"], ["137", "13"]),
        ("en-de", "3.141 m", ["3,141 m"], ["3141 m", "3.141 m"]),
        ("en-fr", "1,275.50", ["1 275,50", "1275,5", "1,275.50"], ["1,275,50", "1.275"]),
        ("en-de", "25000", ["25.000", "25'000", "25 Tausend"], ["2.5000", "250"]),
        ("en-de", "-3", ["−3", "minus 3"], ["3"]),
        ("en-de", "10² m", ["10² m", "100 m"], ["10 m", "102 m"]),
        ("en-de", "2½ pears", ["2½", "2,5"], ["2.", "21/2"]),
        ("en-de", "5:30 p.m.", ["17.30 Uhr", "17:30", "5.30 Uhr abends"], ["5.30 Uhr", "5:30"]),
        ("en-fr", "10:00", ["10 h", "10h00"], ["11 h"]),
        ("zh-en", "下午5点", ["5 p.m.", "17:00"], ["6 p.m."]),
        ("de-en", "um 18 Uhr", ["at 6 pm", "at 6 in the evening"], ["at 8 pm"]),
        ("en-de", "3 million", ["3 Mio.", "drei Millionen", "3.000.000"], ["3", "3 Milliarden"]),
        ("en-ja", "120 million", ["1億2000万", "1.2億"], ["120万"]),
        ("en-ko", "3 to 5 million", ["300만~500만"], ["3만~5만"]),
        ("hi-en", "2 करोड़", ["20 million", "2 crore"], ["2 million"]),
        ("en-sw", "3 million", ["milioni 3"], ["elfu 3"]),
        ("en-ru", "$2bn", ["2 миллиарда долларов", "2 млрд $"], ["20 млрд $", "2 $", "2 млрд"]),
        ("en-de", "£5,000", ["5 000 Pfund", "5.000 £", "5000 GBP"], ["5 000 Euro", "5 000"]),
        ("en-de", "£5 or €9", ["9 Euro oder 5 Pfund"], ["5 Euro oder 9 Pfund"]),
        ("en-de", "$3 million", ["3 Mio. US-Dollar"], ["3 Mio. Euro", "3 Dollar"]),
        ("en-de", "£3m", ["3 Millionen Pfund", "£3m"], ["3 Pfund", "3000 Pfund"]),
        ("en-ja", "£500", ["500ポンド"], ["500ユーロ"]),
        ("en-de", "5kg", ["5 kg", "5 Kilogramm", "5 Kilo"], ["5000 kg", "5 g", "5 km", "5"]),
        ("en-fr", "10 miles", ["10 miles"], ["10 kilomètres"]),
        ("en-fr", "8 GB", ["8 Go", "8 GB"], ["8 Mo"]),
        ("en-de", "40 per cent", ["40 %", "40 Prozent"], ["40 Leute"]),
        ("en-de", "20 minutes", ["20 Minuten", "20-minütig"], ["20 Stunden"]),
        ("en-de", "10-13", ["10 bis 13"], ["10 bis 2013"]),
        ("en-de", "3-1", ["3:1"], ["3-2001"]),
        ("en-de", "14/06/24", ["14. Juni 2024"], ["14. Juni 2023"]),
        ("de-en", "14.06.2024", ["June 14, 2024", "2024-06-14"], ["July 14, 2024"]),
        ("en-de", "the 1990s, 2017-18", ["die 90er, 2017/2018"], ["die 80er, 2017/18"]),
        ("en-de", "a dog in room 1.", ["ein Hund in Zimmer eins."], ["ein Hund im Zimmer."]),
        ("de-en", "1 Hund", ["a dog", "one dog"], ["dogs"]),
        ("en-fi", "in 3 cities", ["kolmessa kaupungissa"], ["neljässä kaupungissa"]),
        ("en-ar", "4 books", ["أربعة كتب", "٤ كتب"], ["خمسة كتب"]),
        ("en-th", "12 people", ["๑๒ คน", "สิบสองคน"], ["๑๓ คน"]),
        ("en-fr", "2,000", ["2 mille", "deux mille"], ["200"]),
        ("en-de", "6'7 and v1.2.3", ["6'7 und v1.2.3"], ["6'7 und v1.2.4"]),
        ("xx-yy", "1,500", ["1.500", "1500"], ["150"]),
    ],
)
def test_a_number_is_explained_by_what_is_common(languages, source, right, wrong):
    pair = Languages(*languages.split("-"))
    assert [one for one in right + wrong if numbers.compare(source, one, pair) == ([], [])] == right


@pytest.mark.slow
def test_numbers_can_be_read_in_every_language_with_a_two_letter_code():
    from babel.localedata import locale_identifiers

    for code in (code for code in locale_identifiers() if len(code) == 2):
        assert numbers.compare("-1 or 21", "21 or 3", Languages("en", code)) == (["1"], ["3"]), code


def test_a_number_is_put_back_where_the_model_copies_its_stand_in():
    def model(source):
        return re.sub(r"\d\.\d+", "31", source.replace("It is", "Es sind"))

    best = translated("It is 3.141 m.", model)
    assert (best.text, best.warnings) == ("Es sind 3,141 m.", [])


def test_a_model_that_converts_is_never_overruled():
    def model(source):
        return f"Es sind {round(int(re.search('[0-9]+', source)[0]) * 1.6)} km."

    for miles, kilometres in ((10, 16), (40, 64), (16, 26), (2000, 3200)):
        best = translated(f"It is {miles} miles.", model)
        assert best.text == f"Es sind {kilometres} km."
        assert str(miles) in best.warnings[0]


def test_a_hypothesis_that_drops_a_number_does_not_replace_one_that_converts_it():
    engine, beam = (
        FakeEngine(),
        [Hypothesis("Es sind 16 km.", -1, False), Hypothesis("Weit.", -2, False)],
    )
    engine.translate = lambda texts, decoding: [beam[: decoding.n_best]] * len(texts)
    assert Translator.from_engine(engine).translate(["It is 10 miles."]) == ["Es sind 16 km."]


def test_a_stand_in_is_not_a_number_that_the_model_writes_anyway():
    assert translated("It is 77 inches.", lambda _: "Es sind 25 Zoll.").text == "Es sind 25 Zoll."


@pytest.mark.parametrize("first", ["Es sind 74 Hunde.", "It is 47 dogs."])
def test_another_hypothesis_of_the_beam_is_taken_if_it_has_no_fault(first):
    engine, beam = FakeEngine(), [first, "Es sind 47 Hunde.", "47 Hunde."]
    found = [Hypothesis(text, -rank, False) for rank, text in enumerate(beam)]
    engine.translate = lambda texts, decoding: [found[: decoding.n_best]] * len(texts)
    translator = Translator.from_engine(engine)
    assert translator.translate(["It is 47 dogs."]) == beam[1:2]
    assert [one.text for one in translator.hypotheses(["It is 47 dogs."], n_best=2)[0]] == beam[1:]
    assert translator.translate(["It is 47 dogs."], beam_size=1) == [first]


@pytest.mark.parametrize(
    ("term", "right", "wrong"),
    [
        ("anmelden", ["Melden Sie sich an.", "angemeldet", "anzumelden"], ["Melden Sie es."]),
        ("Buch", ["Bücher", "Handbuch", "Buchladen"], ["Bach"]),
        ("Treiber", ["Gerätetreibern"], ["Fahrer"]),
        ("host", ["hosts", "Hosting"], ["those"]),
        ("tarjeta gráfica", ["las tarjetas gráficas"], ["las tarjetas"]),
        ("файл", ["файлами"], ["документ"]),
        ("ملف", ["الملفات"], ["مستند"]),
        ("保存する", ["保存します"], ["保管します"]),
        ("저장하다", ["저장합니다"], ["보관합니다"]),
        ("Windows 11", ["Windows-11-Gerät"], ["Windows 10", "Windows 111"]),
    ],
)
def test_a_term_counts_in_any_of_its_forms(term, right, wrong):
    assert [one for one in right + wrong if inflection.contains(one, term)] == right


@pytest.mark.parametrize(
    ("language", "term", "text", "found"),
    [
        ("en", "car", "cars, card, cares, Cars", ["cars", "Cars"]),
        ("en", "city", "cities, citizen", ["cities"]),
        ("en", "hard drive", "hard drives, hard driving", ["hard drives"]),
        ("de", "Buch", "Bücher, Buche, Buchung", ["Bücher", "Buche"]),
        ("ru", "книга", "книги, книгу, книжник", ["книги", "книгу"]),
        ("uk", "книга", "книги, книгарня", ["книги"]),
        ("ko", "서버", "서버를 서비스", ["서버"]),
        ("ja", "京都", "東京都と京都市", ["京都"]),
    ],
)
def test_a_term_is_found_in_its_plural(language, term, text, found):
    assert [span.source for *_, span in Glossary([(term, "-")]).find(text, language)] == found


@pytest.mark.parametrize(
    ("handed", "expected"),
    [
        ("Arbeitsbereichseinstellungen", "Arbeitsbereichseinstellungen"),
        ("Arbeitsbereich", "Arbeitsraumeinstellungen"),
        ("Arbeitsraumeinstellungen", "Arbeitsraumeinstellungen"),
    ],
)
def test_a_term_takes_the_place_of_its_own_words_only(handed, expected):
    def model(source):
        return handed if "Arbeitsbereich" in source else "Arbeitsraumeinstellungen"

    best = translated("Workspace settings", model, glossary={"workspace": "Arbeitsbereich"})
    assert (best.text, len(best.warnings)) == (expected, int("raum" in expected))


TERMS = {"driver": "Treiber", "window": "Fenster", "share": "Freigabe", "new": "neu"}


@pytest.mark.parametrize(
    ("line", "first", "handed", "is_taken", "warning"),
    [
        ("With drivers.", "Mit Fahrern.", "Mit Treibern.", True, None),
        ("The drivers are old.", "Die Fahrer sind alt.", "Die Treiber sind alt.", True, "ending"),
        ("She shares a room.", "Sie teilt ein Zimmer.", "Sie Freigabe ein Zimmer.", False, "use"),
        ("Read the news.", "Lies die Nachrichten.", "Lies die neu.", False, "use"),
        ("Read the news.", "Lies die Nachrichten.", "Lies die Neu.", False, "use"),
        ("Get Windows 11.", "Hol Windows 11.", "Hol Fenster 11.", False, "use"),
        ("Windows is slow.", "Windows ist lahm.", "Fenster ist lahm.", False, "use"),
        ("Go to New York.", "Geh nach New York.", "Geh nach neu York.", False, "use"),
    ],
)
def test_a_word_that_only_resembles_a_term_is_left_alone(line, first, handed, is_taken, warning):
    best = translated(line, lambda source: first if source == line else handed, glossary=TERMS)
    assert best.text == (handed if is_taken else first)
    assert [warning in one for one in best.warnings] == [True] * bool(warning)


def test_a_name_that_resembles_a_term_survives_a_retry_for_a_placeholder():
    def model(source):
        return source.replace("Open", "Öffne").replace("%s ", "")

    best = translated("Open %s in Teams", model, glossary={"team": "Mannschaft"}, beam_size=1)
    assert best.text == "Öffne %s in Teams"
    assert ["Mannschaft" in one for one in best.warnings] == [True]


def test_a_term_gets_no_english_ending():
    def model(source):
        return (re.search("ファイル\\w*", source) or ["書類"])[0] + "を削除します。"

    best = translated("Delete the files.", model, "en-ja", glossary={"file": "ファイル"})
    assert (best.text, best.warnings) == ("ファイルを削除します。", [])


@pytest.mark.parametrize(
    ("code", "right", "wrong"),
    [
        ("12345-BLUE", "12345-BLUE", "12345-blau"),
        ("7GH4K2", "7GH4K2", "7GH4B2"),
        ("B12", "B12", "Aber12"),
        ("COVID-19", "Covid 19", "19"),
    ],
)
def test_a_code_is_one_thing(code, right, wrong):
    line = f"Your order {code} is ready."
    assert not translated(line, lambda _: f"Auftrag {right} ist da.").warnings
    [warning] = translated(line, lambda _: f"Auftrag {wrong} ist da.").warnings
    assert code in warning
    best = translated(line, lambda s: f"Auftrag {s.split()[2].replace(code, wrong)} ist da.")
    assert (best.text, best.warnings) == (f"Auftrag {code} ist da.", [])


def test_a_term_begins_a_sentence_with_a_capital():
    def model(source):
        return source.replace("Save", "Speichern").replace("the file", "Sie die Datei")

    best = translated("Save the file.", model, glossary={"save": "sichern"})
    assert best.text == "Sichern Sie die Datei."


def test_a_job_takes_the_glossary_that_another_has_read():
    first = Job(FakeEngine(), {}, glossary={"dog": "Köter"})
    second = Job(FakeEngine(), {}, glossary=first.glossary)
    assert second.glossary is first.glossary
    assert second.translate(["A dog."])[0][0].text == "A KÖTER."


@pytest.mark.parametrize(
    ("languages", "source", "answer", "expected"),
    [
        ("en-el", "GOOD MORNING.", "Καλημέρα.", "ΚΑΛΗΜΕΡΑ."),
        ("ru-en", "ДВЕРЬ ОТКРЫТА.", "The door is open.", "THE DOOR IS OPEN."),
        ("he-en", "קנינו TV.", "We bought a TV.", "We bought a TV."),
        ("lo-en", "ສະບາຍດີ", "Hello.", "Hello."),
        ("en-ja", "Open the door", "ドアを開ける。", "ドアを開ける"),
        ("en-hy", "Open the door", "Բացեք դուռը։", "Բացեք դուռը"),
        ("en-ru", "I met Zoë.", "Я встретил Зою.", "Я встретил Зою."),
    ],
)
def test_capitals_and_stops_follow_the_language(languages, source, answer, expected):
    best = translated(source, lambda _: answer, languages)
    assert (best.text, best.warnings) == (expected, [])
