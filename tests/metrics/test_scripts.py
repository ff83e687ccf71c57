"""Scores in any script. The captions are model-labelled."""

import shutil
import unicodedata

import numpy as np
import pytest

import mtsm
from mtsm.metrics import java
from tests.helpers import call, write_files

SPACED = {
    "English": "A dog runs on the grass.",
    "French": "L'enfant court sur l'herbe !",
    "Turkish": "İki köpek çimlerde koşuyor.",
    "Vietnamese": "Một con chó đang chạy.",
    "Yoruba": "Ajá ń sáré lórí koríko tútù ẹ̀.",
    "Russian": "Собака бежит по траве.",
    "Greek": "Ένας σκύλος τρέχει έξω.",
    "Armenian": "Շունը վազում է խոտի վրա։",
    "Georgian": "ძაღლი მწვანე ბალახზე დარბის.",
    "Hebrew": "כלב רץ על הדשא.",
    "Arabic": "كلب، يركض على العشب؟",
    "Urdu": "کتا گھاس پر دوڑتا۔",
    "Persian": "سگ روی چمن می\u200cدود.",
    "Amharic": "ውሻ በሣር ላይ ይሮጣል።",
    "Hindi": "कुत्ता घास पर दौड़ता।",
    "Bengali": "কুকুর ঘাসের উপর দৌড়ায়।",
    "Punjabi": "ਕੁੱਤਾ ਘਾਹ ਉੱਤੇ ਦੌੜਦਾ।",
    "Odia": "କୁକୁର ଘାସ ଉପରେ ଦୌଡୁଛି।",
    "Tamil": "ஒரு நாய் புல்லில் ஓடுகிறது.",
    "Kannada": "ನಾಯಿ ಹುಲ್ಲಿನ ಮೇಲೆ ಓಡುತ್ತಿದೆ.",
    "Malayalam": "ഒരു നായ പുല്ലിൽ ഓടുന്നു.",
    "Sinhala": "බල්ලෙක් තණකොළ මත දුවයි.",
    "Korean": "개가 잔디 위를 달린다.",
    "Tibetan": "ཁྱི་ཞིག་རྩྭ་ཐང་ལ་རྒྱུག།",
}
UNSPACED = {
    "Chinese": "我爱小狗。",
    "Japanese": "犬が草の上を走る。",
    "Chinese with names": "iPhone和MacBook在桌上",
    "Thai in phrases": "หมาสีขาว วิ่งเล่น บนสนาม ตอนเช้า",
    "Thai": "ตามาหาปู",
    "Lao": "ໝາແລ່ນຢູ່ເທິງຫຍ້າ",
    "Khmer": "ឆ្កែរត់លើស្មៅ។",
    "Burmese": "ခွေးက မြက်ပေါ်မှာ ပြေးနေတယ်။",
}
LANGUAGES = SPACED | UNSPACED
JAVA = [
    False,
    pytest.param(True, marks=pytest.mark.skipif(not shutil.which("java"), reason="Java")),
]


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
    """It takes seconds to start, and knows only English."""
    monkeypatch.setattr(java, "meteor", lambda captions, _: (0, [0] * len(captions)))


def without_final_mark(text):
    return text[:-1] if unicodedata.category(text[-1])[0] == "P" else text


@pytest.mark.parametrize("use_java", JAVA)
def test_a_caption_that_equals_its_reference_scores_100(use_java):
    captions = {name: without_final_mark(text) for name, text in LANGUAGES.items()}
    for name, scores in mtsm.score(captions, LANGUAGES, use_java=use_java).per_image.items():
        assert (name, round(scores["BLEU-4"], 3), scores["ROUGE-L"]) == (name, 100, 100)


@pytest.mark.parametrize("name", LANGUAGES)
def test_each_language_alone_is_scored_by_its_own_unit(name, caplog):
    scores = mtsm.score({1: LANGUAGES[name]}, {1: [LANGUAGES[name]]}, use_java=False)
    assert scores["BLEU-4"] == pytest.approx(100)
    assert scores.by_characters == (name in UNSPACED) == ("by characters" in caplog.text)


@pytest.mark.parametrize("use_java", JAVA)
def test_words_that_differ_in_a_vowel_sign_never_match(use_java):
    pairs = ["कि कु", "ਕਿ ਕੁ", "କି କୁ", "ಕಿ ಕು", "കി കു", "කි කු", "ကိ ကု", "កិ កុ", "กิ กุ", "𑀓𑀺 𑀓𑀼"]
    captions, references = ({i: p.split()[side] for i, p in enumerate(pairs)} for side in (0, 1))
    assert mtsm.score(captions, references, use_java=use_java)["ROUGE-L"] == 0


def test_text_that_was_split_into_words_and_english_with_a_sign_are_scored_by_words():
    for text in "一只 小狗 在 草地 上 跑", "A sign that says 北京烤鸭店":
        assert not mtsm.score({1: text}, {1: [text]}, use_java=False).by_characters
    scores = mtsm.score({1: "一只小狗在草地上跑"}, {1: ["一只 小狗 在 草地 上 跑"]}, use_java=False)
    assert scores["BLEU-4"] == pytest.approx(100)


def test_references_may_be_an_array_and_must_be_text():
    assert (
        mtsm.score({1: "a dog"}, {1: np.array(["a dog", "a b"])}, use_java=False)["ROUGE-L"] == 100
    )
    with pytest.raises(mtsm.MtsmError, match="is text, and not nan"):
        mtsm.score({1: "a dog"}, {1: ["a dog", np.nan]}, use_java=False)


def test_cider_of_one_image_is_null_with_the_reason(caplog):
    scores = mtsm.score({1: "a dog"}, {1: ["a dog"], 2: ["a cat"]}, use_java=False)
    assert scores["CIDEr"] is scores.per_image[1]["CIDEr"] is None
    assert "undefined for one image" in caplog.text
    assert "CIDEr" not in mtsm.compare(scores, scores)


def test_evaluate_says_what_it_cannot_do_before_it_works(
    trained_run, colours, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")

    def messages(caption):
        write_files(tmp_path, {"c.csv": f"{colours[0].path},{caption},test"})
        options = "--out", tmp_path / "out.json"
        return call("evaluate", trained_run, tmp_path / "c.csv", *options).stderr

    before_work = messages("L'homme près d'un mur de 2.5 m").partition("Checking")[0]
    assert "text.verbatim" in before_work
    assert "text.verbatim" not in messages("A red wall!")
